"""The operations that users start, as plain functions: ingest, train, evaluate, predict, promote and roll back."""
