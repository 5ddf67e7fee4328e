"""The jobs that users start, as plain functions: ingest, train, evaluate, predict, and the life of versions."""
