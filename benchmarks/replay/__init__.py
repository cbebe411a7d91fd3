"""Replays a workload through the controller's real core, on a clock of its own."""
