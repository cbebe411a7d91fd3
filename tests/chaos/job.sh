#!/bin/bash
# job.sh NAME TASKS ROUNDS STATUS: print numbered lines, itself or from a step of TASKS tasks, and exit with STATUS.
# Above 128 that is a death by signal. What it does goes into ledger/NAME, which Stoker knows nothing of.
name=$1 tasks=$2 rounds=$3 status=$4 attempt=${SLURM_RESTART_COUNT:-0}

note() { echo "$SLURM_JOB_ID $attempt $1" >>"ledger/$name"; }

work() {
    note "task-$1"
    for ((round = 0; round < rounds; round++)); do
        ((round == 0)) || sleep 0.25
        printf "$attempt $1 $round %s\n" {0..39}
    done
}

if [[ ${5-} == task ]]; then
    work "$SLURM_PROCID"
    exit
fi
note began
if ((tasks)); then
    srun --ntasks="$tasks" ./job.sh "$@" task || echo "$attempt srun failed with $?"
else
    work 0
fi
note "ended-$status"
((status < 128)) || kill -$((status - 128)) $$
exit "$status"
