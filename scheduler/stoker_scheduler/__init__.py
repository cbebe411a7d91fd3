"""The controller: a pure `core`, with `store` and `rpc` around it."""
