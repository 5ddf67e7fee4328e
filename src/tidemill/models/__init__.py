"""The nets that a run trains: built from a config or by a user's function, and grown as the data grows."""
