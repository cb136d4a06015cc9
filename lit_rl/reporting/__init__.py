"""`report`: a run's Markdown report and its plots."""
