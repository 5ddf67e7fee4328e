"""The ingest stage: store what is new in the sample files, one log entry to a delivery."""
