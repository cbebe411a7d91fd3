"""Sweeps: search spaces, the job that runs the trials, and the rule that stops poor ones."""
