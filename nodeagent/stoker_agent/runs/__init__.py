"""The node's side of a run.

The agent's `hook` only starts workers. Each is a child of the keeper and runs as the job's owner, with a credential
from the door like any of their commands. So the agent touches no file of a user's, and its restart disturbs nothing.

    fetch  makes the run's folder, with a copy of the snapshot and with what the last attempt saved
    build  makes or finds its environment, in its cgroup and its container
    watch  reports its metrics while it runs
    store  reports the last of them, and stores its output folder
"""
