# With -c and no count of tasks, a step has as many as its CPUs hold.
where='echo $SLURM_PROCID@$SLURMD_NODENAME'
count() { echo "[$1] [$2]: $(salloc -Q $1 srun $2 sh -c "$where" 2>/dev/null | sort | xargs)"; }
count '-N1 --exclusive' -c2
count '-N1 --exclusive' -c3
count '-N2 --exclusive' -c2
count '-N2 --exclusive' '-c2 --ntasks-per-node=1'
count '-N1 --exclusive' '-c2 -n1'
count '-N1 --mincpus=3' -c1
count '-N1 -c4' -c2
count '-N1 -c4 --gres=gpu:2' '-c1 --gres=gpu:1'
count '-N1 -c4 --gres=gpu:2' '-c1 --exclusive'
count '-n1 -c4' -c2
echo "alone: $(srun -N1 --exclusive -c2 sh -c "$where" | sort | xargs)"
echo "alone: $(srun --exclusive -c1 sh -c "$where" | sort | xargs)"
echo "alone: $(srun -N2 --exclusive sh -c "$where" | sort | xargs)"
