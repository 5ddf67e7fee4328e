"""Scores, the rows that they are taken on, and the gate."""
