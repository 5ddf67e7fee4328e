"""Samples: what the columns mean, how rows are stored in segments, and how they become inputs."""
