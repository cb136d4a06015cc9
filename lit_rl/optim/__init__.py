"""Optimizers, and the operations on them that algorithms and callbacks share."""
