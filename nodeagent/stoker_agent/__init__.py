"""The node agent and its keeper."""
