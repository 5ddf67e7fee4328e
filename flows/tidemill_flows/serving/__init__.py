"""The HTTP service of `tidemill serve`."""
