"""Versions: what the log says of them, their snapshots, and the model that one holds."""
