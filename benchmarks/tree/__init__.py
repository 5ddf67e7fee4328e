"""The tree of workers on hosts that are network namespaces: its exchange over slow links, and a soak with faults."""
