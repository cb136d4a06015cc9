"""Recipes and config groups, installed as `lit_rl.configs`."""
