"""Tidemill keeps a neural network trained on sample files that keep arriving."""
