"""The real controller at scale, with simulated agents."""
