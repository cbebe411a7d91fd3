#!/bin/bash
#SBATCH --job-name=mnist_cnn_tb       # Job name.
#SBATCH --output=mnist_train_%j.out   # Output and errors.
#SBATCH --time=1:00:00
#STOKER --retain=10m                  # Keep the job open to `stoker shell` after it ends. Slurm skips this line.
#STOKER --checkpoint-signal=USR1@120  # Save and go on later, if the time runs out or the node is needed.

srun python3 mnist_train.py "$@"
