# What is refused at submission, and what a job gets that names no QOS or time.
manage() { sacctmgr -i "$@" >/dev/null; }
manage add qos strict MaxTRES=gres/gpu=1 MaxWall=20 Flags=DenyOnLimit
manage add qos few MaxSubmitJobsPerUser=2
manage add qos barred
manage add account ours MaxSubmitJobs=4
manage add account theirs
manage add user root account=ours qos=strict,few,normal defaultqos=strict
await sbatch --test-only -A ours --wrap true
ask() {
  local said
  said=$(sbatch -H -o /dev/null "$@" --wrap true 2>&1)
  echo "$*: exit $?"
  grep -oE 'Invalid (qos specification|account or [a-z/ ]*specified)|Job violates [^)]*\)|(QOS|Assoc)Max[A-Za-z]+' <<<"$said" | sort
}
ask -A theirs
ask -A missing
ask -A ours -q missing
ask -A ours -q barred
ask -A ours --gres=gpu:2
ask -A ours -t 21
ask -A OURS
squeue -h -o '%a %q %l'
ask -A ours -q few --array=1-3
ask -A ours -q few --array=1-2
ask -A ours -q few
ask -A ours -q normal
ask -A ours -q normal
scancel -A ours
is_empty() { [[ -z $(squeue -h) ]]; }
await is_empty
await sacctmgr -i delete account ours,theirs
manage delete qos strict,few,barred
