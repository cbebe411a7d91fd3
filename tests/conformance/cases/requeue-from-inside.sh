# A script can requeue itself, and the log says so.
cat >job.sh <<'SCRIPT'
#!/bin/bash
#SBATCH -o log --open-mode=append
scontrol requeuehold "$SLURM_JOB_ID"
sleep 60
SCRIPT
j=$(submit job.sh)
await test -s log; await shows "$j" %T PENDING
grep -o 'DUE TO JOB REQUEUE' log
scontrol show job "$j" | grep -o 'JobState=[^ ]* Reason=[^ ]*\|Restarts=[0-9]*'
scontrol requeue "$j" 2>/dev/null; echo "requeue of a pending job: exit $?"
