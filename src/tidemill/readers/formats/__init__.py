"""The binary formats, rows in memory, and how a file's format is recognised."""
