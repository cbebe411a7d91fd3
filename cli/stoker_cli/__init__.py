"""The launcher, the command server, the Slurm commands and the `stoker` command."""
