"""How squeue, sinfo, sacct, sstat and scontrol print what the controller tells them.

`jobs` and `nodes` wrap the records in views, which word each fact once for every command. The
`*_fields` modules say which fact each of Slurm's letters and names stands for, `specs` reads a user's
choice among them, and `table` prints it. `records` and `documents` are the Key=Value and JSON forms.
"""
