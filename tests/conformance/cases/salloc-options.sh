# salloc's variables, directory and missing command.
mkdir sub
salloc -Q -D sub sh -c 'echo "${PWD##*/}"'
SALLOC_PARTITION=debug salloc -Q printenv SLURM_JOB_PARTITION
SBATCH_PARTITION=debug salloc -Q printenv SLURM_JOB_PARTITION
salloc -Q /nowhere 2>/dev/null; echo "missing: exit $?"
salloc -Q sh -c 'kill -TERM $$' 2>/dev/null; echo "terminated: exit $?"
salloc -Q sh -c 'kill -KILL $$' 2>/dev/null; echo "killed: exit $?"
echo 'echo "shell in $SLURM_JOB_NAME"' | SHELL=/bin/sh salloc -Q
salloc -Q -n2 salloc -Q -n3 printenv SLURM_NTASKS
