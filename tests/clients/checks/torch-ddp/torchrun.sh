#!/bin/bash
# The head node's name is checked, but the ranks meet on loopback: node names need not resolve.
#SBATCH --nodes=2 --ntasks-per-node=1 --cpus-per-task=2 --gpus-per-node=2 --mem=3G --time=5 --output=%x-%j.out
set -e
head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
[[ $head == node1 && $(srun --nodes=1 --ntasks=1 -w "$head" printenv SLURMD_NODENAME) == node1 ]]
srun --label bash -c 'exec python loopback_torchrun.py --nnodes "$SLURM_NNODES" \
  --nproc-per-node "$SLURM_GPUS_ON_NODE" --node-rank "$SLURM_NODEID" --rdzv-id "$SLURM_JOB_ID" \
  --master-addr "$MASTER_ADDR" --master-port "$MASTER_PORT" --local-addr 127.0.0.1 train.py torchrun'
