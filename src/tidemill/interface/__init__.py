"""The Python interface: the functions that `import tidemill` offers, each a thin layer over the pipeline."""
