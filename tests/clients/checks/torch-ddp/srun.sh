#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=2 --cpus-per-task=1 --gres=gpu:2 --mem=3G --time=5 --output=%x-%j.out
srun --kill-on-bad-exit=1 python train.py srun
