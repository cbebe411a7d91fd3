"""The keeper: the part of a node that outlives its agent.

    keeper              holds each step's spool, stdin and outcome until the agent says to forget it
      shepherd          has one step at a time: the subreaper of all its processes, and the only one to signal them
        task ...        becomes the user, opens the user's files, and execs
      errand            reads, writes or removes files as a user

A step is known by its key, and a second launch under one key does nothing. That is why an agent
can be killed at any moment: its successor asks what is here, and repeats whatever it is unsure of.

Only the standard library is used, and all of it is imported at the start. A small process forks
quickly, and the installation may be replaced while the keeper runs.
"""
