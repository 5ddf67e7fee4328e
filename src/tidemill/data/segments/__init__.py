"""Stored rows: how a segment holds them, and which of them count and are held out."""
