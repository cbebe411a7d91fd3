# MPICH under `srun --mpi=pmi2`: an allreduce over two nodes, in two layouts, and an MPI_Abort.
mpicc -o sum sum.c
# Shared memory only, so the ranks open no ports. (Over UCX TCP, MPICH 4.0 can hang in MPI_Finalize.)
export UCX_TLS=sm,self UCX_LOG_LEVEL=error

timeout 40 srun --mpi=pmi2 --nodes=2 --ntasks-per-node=2 --time=2 ./sum >even.out
diff - <(sort even.out) <<'EXPECTED'
0/4 on node1 with 2: 30
1/4 on node1 with 2: 30
2/4 on node2 with 2: 30
3/4 on node2 with 2: 30
EXPECTED

timeout 40 sbatch --quiet --wait --nodes=2 --ntasks-per-node=2 --time=2 \
  --wrap 'srun --mpi=pmi2 --ntasks=3 --distribution=cyclic --output=cyclic.out ./sum'
diff - <(sort cyclic.out) <<'EXPECTED'
0/3 on node1 with 2: 14
1/3 on node2 with 1: 14
2/3 on node1 with 2: 14
EXPECTED

# One rank aborts while the others wait for it: the whole step must end, and not with success.
status=0
timeout 30 srun --mpi=pmi2 --nodes=2 --ntasks-per-node=2 --time=2 ./sum abort >abort.out 2>&1 || status=$?
((status != 0 && status != 124))
