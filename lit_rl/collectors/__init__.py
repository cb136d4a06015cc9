"""Data collection: acting in an environment, and episode bookkeeping."""
