"""A version's report, as a page of its own and as an artifact of the run that made it."""
