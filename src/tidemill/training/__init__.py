"""Training without a cluster in sight: the plan, a worker's part in a leg, the course of a run, and the gate."""
