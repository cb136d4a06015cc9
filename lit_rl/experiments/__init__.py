"""Multi-run experiments: comparisons and hyperparameter sweeps."""
