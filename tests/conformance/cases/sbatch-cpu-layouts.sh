# How tasks, nodes and CPUs combine.
layout() {
  printf '%s: ' "$*"
  salloc -Q "$@" sh -c 'echo "nodes $SLURM_JOB_NUM_NODES cpus $SLURM_JOB_CPUS_PER_NODE tasks $SLURM_TASKS_PER_NODE"' 2>/dev/null
}
layout -n5
layout -N2 -n3
layout -N2 -n4
layout -n2 -c3
layout -N2 --ntasks-per-node=2 -c2
layout --mincpus=3
layout -N1-2 --use-min-nodes
layout -N1-2 -n2
layout -N1 -n12 -O
layout -N2 -n4 -m cyclic
layout -N2 -n6 -m plane=2
layout -w node1,node2 -n3
layout -N1 --exclusive -c2
layout -N2 --exclusive -n2
