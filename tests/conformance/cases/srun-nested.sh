# An srun inside a task, a job inside a job, and a step with a name and a directory of its own.
mkdir sub
salloc -Q -n2 srun -n1 srun --overlap -n2 printenv SLURM_STEP_ID
salloc -Q -J outer srun -D sub -J inner sh -c 'echo "${PWD##*/} $SLURM_JOB_NAME $(squeue -h -s -j $SLURM_JOB_ID -o %j)"'
salloc -Q -n2 srun -n1 -E printenv SLURM_NTASKS
srun -D /nowhere pwd 2>/dev/null; echo "missing directory: exit $?"
