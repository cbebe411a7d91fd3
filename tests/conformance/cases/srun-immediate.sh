# --immediate gives up on a busy cluster, and on a busy job, and leaves nothing queued.
j=$(submit -N2 --exclusive --wrap 'srun sleep 60')
await shows "$j" %T RUNNING
srun -I true 2>&1 | grep -o 'Unable to allocate resources: Requested nodes are busy'
srun --immediate=1 true 2>/dev/null; echo "srun: exit $?"
SLURM_EXIT_IMMEDIATE=42 srun -I true 2>/dev/null; echo "chosen status: exit $?"
salloc -I true 2>/dev/null; echo "salloc: exit $?"
has_step() { [[ $(squeue -h -s -j "$j" -o %i) == *.0* ]]; }
await has_step
srun --jobid="$j" -I true 2>/dev/null; echo "step: exit $?"
echo "pending: $(squeue -h -t PD | wc -l)"
