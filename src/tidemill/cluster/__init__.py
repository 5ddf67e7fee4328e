"""The two executors, Dask and threads, and the transport on which workers exchange gradients."""
