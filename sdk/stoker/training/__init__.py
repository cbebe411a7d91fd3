"""Training runs: what one asks for, the files that say it, and the sbatch script that it comes to."""
