"""The executor on Dask: the connection, membership, pinned tasks, process groups and recovery."""
