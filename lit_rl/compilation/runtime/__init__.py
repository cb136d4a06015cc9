"""Runs programs natively, on one or two threads."""
