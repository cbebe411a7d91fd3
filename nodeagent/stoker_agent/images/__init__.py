"""Container images: fetching them, and the node's cache of them.

The agent's side is `cache`, with `catalog` for what is kept and `fetches` for what is on its way.
Each fetch is a process of the keeper's, `worker`, which imports neither gRPC nor the agent.
"""
