"""`import-actor`: converts third-party actors to runs."""
