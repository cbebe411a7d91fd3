"""The web console: one more client of the public API."""
