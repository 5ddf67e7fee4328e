"""The evaluate stage: the rows that a candidate is scored on, its scores, and what they say of the data."""
