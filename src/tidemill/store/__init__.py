"""The store: a folder or a bucket of checked zarr groups, and the commit log that says which ones exist."""
