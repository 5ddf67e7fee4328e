"""Where sample files lie, and how their bytes are read."""
