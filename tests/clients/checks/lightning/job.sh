#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --mem=2G
#SBATCH --time=0-00:10:00
#SBATCH --signal=SIGUSR1@90
#SBATCH --open-mode=append
srun python train.py
