"""Composes, validates and instantiates configs. No module in this package imports torch."""
