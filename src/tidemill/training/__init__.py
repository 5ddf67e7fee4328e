"""Training, wherever it runs: the plan, the loop of legs, one worker's part in a leg, and checkpoints."""
