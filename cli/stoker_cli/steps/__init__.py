"""Attaching to a running step: its streams, signals and exits travel between the caller and the agents.

Output is delivered exactly once because each party forgets only what the next one has taken. A node
keeps its spool until it hears `written`, and that is sent only after the launcher has written the
bytes and stored the new offset in its resume token, as one act. Whichever of the command server, an
agent or the controller dies, the offsets say where to go on.

    attachment   ties the parts below together, and decides when the step is over
    link         one node's stream, opened again for as long as the node may come back
    stdin        the caller's input, kept until every node has taken it
    output       labels, filters and the lines that report how tasks ended
    fences       PMI's exchange between nodes
    signals      what a signal to the command does to the step

Beside them, `start`, `streams` and `programs` prepare srun's step, `lookup` names one to the
controller, and `broadcast` copies a file to a job's nodes.
"""
