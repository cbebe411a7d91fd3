"""What an agent would find on this machine, for `stoker doctor`. Each check asks the part that the agent uses."""
