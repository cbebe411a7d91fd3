"""The `stoker` command: one module for each of its subcommands, and `app` to join them."""
