"""Where a pool's machines come from."""
