"""A job's volumes. A folder of the node is only bound; what follows is for stores and NFS exports.

The `hook` writes a `plan` into a `session`'s folder and has the keeper run this package as a program:

    mount   makes a mount namespace for the job, mounts each volume in it, and holds it until it is killed
    flush   waits for the uploads, ends the servers, and keeps whatever has not reached its store

That program alone has the agent's rights, and uses them to call mount(2). It hands each open
/dev/fuse to a server that runs as the user: rclone for `stores`, and `nfs` for `exports`. A mount
answers no one but the job's user, is in no namespace but the job's, and goes with the last process.
"""
