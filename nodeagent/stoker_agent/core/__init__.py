"""What a node does about each order and each thing that happens: events in, effects out, and no I/O.

The core's own memory may be lost at any moment. Jobs are rebuilt from their records on disk, and
steps from the keeper, so every effect is either saved first or safe to repeat.
"""
