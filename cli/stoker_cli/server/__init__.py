"""The command server: one for each user and machine, which runs the commands of that user's launchers.

It keeps Python, gRPC and a connection to the controller warm. It never opens a user's path or runs a
user's program, and holds nothing that cannot be rebuilt, so it may be killed at any moment.
"""
