"""How good the models are on default settings, beside boosted trees: `python -m benchmarks.quality FOLDER`."""
