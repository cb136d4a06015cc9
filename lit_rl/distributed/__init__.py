"""Data-parallel training: launching ranks, their process group, and collective operations."""
