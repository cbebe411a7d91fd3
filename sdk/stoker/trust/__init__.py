"""Who is who.

The controller holds the cluster's `Authority`. It invites nodes and certifies them, each with a
`Scope` of users. A node's `NodeIdentity` vouches for those users with short-lived credentials,
which the controller checks. The controller in turn issues permits, which let a job's owner reach
that job on one node.
"""
