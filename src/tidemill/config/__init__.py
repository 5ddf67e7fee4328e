"""Settings, as pydantic models, read from TOML or from a task file."""
