"""Tidemill's command line and its Prefect flows."""
