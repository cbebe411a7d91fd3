# What a step takes of a job that gave only some counts.
count() { echo "[$1] [$2]: $(salloc -Q $1 srun $2 sh -c 'echo $SLURM_PROCID@$SLURMD_NODENAME/$SLURM_CPUS_ON_NODE' 2>/dev/null | sort | xargs)"; }
count -N2 ''
count '-N2 --exclusive' ''
count '-N2 --exclusive' -n4
count '-N2 --exclusive' --ntasks-per-node=3
count '-N1 --exclusive' '-c2'
count -n4 '-c2'
count -n4 '-n2 -c2'
count -n4 '-n1 --exact'
count -n4 '-n1 -c1 --whole'
count -n2 '-n4 -O'
count -n2 '-n4'
count -n6 '-N1'
count -n6 '-n5'
count -n8 '-n4'
count -n8 '-N2 -n3'
count -n8 '-n4 -m cyclic'
