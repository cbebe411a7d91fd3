"""The controller's decisions: events in; changes to commit and effects to perform out.

Nothing here waits, reads a clock or touches a socket. `machine` is the way in. A handler is a
plain function of the `Cluster` and an event; one that refuses raises `StokerError` before it has
changed anything.
"""
