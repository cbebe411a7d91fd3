# Single tasks of a waiting array can be released, changed and requeued.
j=$(submit -H -a 1-4 -t 10 -o 'log%a' --wrap 'echo "run ${SLURM_RESTART_COUNT-0}"')
scontrol update JobId="${j}_2" TimeLimit=5
scontrol release "${j}_3"
await shows "${j}_3" %T COMPLETED
squeue -h -r -j "$j" -o '%K %l %r' | sort
scontrol requeuehold "${j}_3"
await shows "${j}_3" %T PENDING
scontrol update JobId="$j" ArrayTaskThrottle=2 2>&1 | mask "$j"
scontrol show job "${j}_4" | grep -o 'ArrayTaskThrottle=[0-9]*'
scontrol hold "${j}_9" 2>/dev/null; echo "no such task: exit $?"
