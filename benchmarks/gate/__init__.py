"""Whether spoilt deliveries harm the live model, and whether sound ones are let through, on real streams."""
