#!/bin/bash
# Two layouts, because they are spelled differently: "2(x2)" and "2,1".
#SBATCH --nodes=2 --ntasks-per-node=2 --gres=gpu:2 --mem=4G --time=5
set -e
srun python task.py even
srun --ntasks=3 python task.py uneven
