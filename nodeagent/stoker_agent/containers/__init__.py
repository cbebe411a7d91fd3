"""Sandboxes: the containers that steps run in, and the mount namespaces in which other steps see their volumes.

`sandboxes` decides when one is built and when it goes. It writes a plan, with the runtime's `config`
in it, for a `stoker_agent.holder` that the keeper runs; `holders` follows those. `ledger` remembers
which step ran where. Nothing here opens a path of the user's.
"""
