"""Running on Dask: the connection, the pool of workers, legs and their channel, and recovery."""
