# PyTorch on 2 nodes x 2 ranks: first one srun task per rank, then one torchrun per node.
for launcher in srun torchrun; do
  meet_on_loopback
  timeout 100 sbatch --quiet --wait "$launcher.sh"
  diff - <(cat "$launcher".[0-9]) <<'EXPECTED'
0 4 node1 0 10 2.5
1 4 node1 1 10 2.5
2 4 node2 0 10 2.5
3 4 node2 1 10 2.5
EXPECTED
done
