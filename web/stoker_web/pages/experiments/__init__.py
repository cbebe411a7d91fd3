"""Runs by workspace and experiment, their comparison, and a sweep's trials."""

from stoker_web.pages.experiments import listing, reports

__all__ = ["listing", "reports"]
