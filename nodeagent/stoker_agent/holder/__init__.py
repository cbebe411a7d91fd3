"""The program that builds a sandbox and then keeps its namespaces alive, for tasks to join.

The keeper starts it as the job's user, so whatever it mounts the user could have mounted, and all
of it goes when the last process does. It prints one line of descriptors and waits to be killed, or
says on stderr why it cannot.

    user namespace        the user under their own id; the overlay is mounted here
      user namespace      the runtime's, in which the user is root; it owns the container's mounts

A task joins the outer one, and so loses every capability at exec, or the inner one for
--container-remap-root. Every container waits for this program, so it imports next to nothing.
"""
