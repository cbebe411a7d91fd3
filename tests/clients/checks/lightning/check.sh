# Lightning: detects Slurm, trains with DDP on two nodes, and on SIGUSR1 saves, requeues itself and resumes.
meet_on_loopback
job=$(sbatch --parsable job.sh)
state() { squeue -h -j "$job" -o %T 2>/dev/null || true; }

until [[ -e waiting.0 && -e waiting.1 ]]; do
  [[ $(state) && $SECONDS -lt 150 ]]
  sleep 0.5
done
scancel --signal=USR1 "$job"

# Slurm keeps a requeued job waiting for two minutes unless its start time is moved.
while now=$(state) && [[ $now ]]; do
  ((SECONDS < 200))
  sleep 1
  [[ $now != PENDING ]] || scontrol update JobId="$job" StartTime=now 2>/dev/null || true
done
diff - <(cat result.0 result.1) <<'EXPECTED'
0 2 1 8 3.000
1 2 1 8 3.000
EXPECTED
