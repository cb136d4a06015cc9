"""`fit` and `resume`: building a run's components and its Trainer, and the training loop."""
