"""The formats that are lines of text."""
