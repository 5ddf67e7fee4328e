"""The pipeline as Prefect flows and deployments. Import these only after `Server.choose`."""
