"""Rows between a file and a net: ingested into segments, turned into features, and put in order for training."""
