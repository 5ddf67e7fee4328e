"""Links between the ranks of a process group, over sockets or shared memory. A step can't afford a Dask message."""
