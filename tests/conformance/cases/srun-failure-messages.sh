# What srun says about tasks that fail.
tidy() { sed -E 's/localhost|node[12]/NODE/; s/StepId=[0-9]+/StepId=JOB/' | grep -v 'Force Terminated' | sort; }
srun -n3 sh -c 'exit 3' 2>&1 | tidy | head -1 | sed -E 's/tasks? [0-9,-]+/TASKS/'
srun -n2 sh -c 'exit $SLURM_PROCID' 2>&1 | tidy
srun sh -c 'kill -SEGV $$' 2>&1 | tidy | sed 's/ (core dumped)//'
srun sh -c 'kill -KILL $$' 2>&1 | tidy
srun -Q sh -c 'exit 1' 2>&1 | tidy
SLURM_EXIT_ERROR=9 srun -p nowhere true 2>/dev/null; echo "exit $?"
