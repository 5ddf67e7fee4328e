"""Versions: what the log says of them, their snapshots, the model that one holds, and its export."""
