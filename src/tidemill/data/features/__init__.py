"""From raw rows to a net's inputs and targets."""
