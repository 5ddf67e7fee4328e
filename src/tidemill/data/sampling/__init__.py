"""Which stored rows a step of training or a score takes."""
