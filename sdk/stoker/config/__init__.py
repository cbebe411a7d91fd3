"""Reading the configuration: our TOML file, and Slurm's files for those who move in."""
