"""The artifact store: snapshots and results by their content, for each user, in a folder or a bucket.

    v1/USER/content/DIGEST    a file, or a tree's manifest
    v1/USER/trees/DIGEST      says that the tree is kept; its time is when that was last used
    v1/USER/incoming/DIGEST   as much as has arrived; always on a disk of the controller's

These files are all that it knows. Whatever reads or writes them runs in a thread, so the scheduler never waits for it.
"""
