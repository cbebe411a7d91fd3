# A QOS preempts those that it names, and no more jobs than it must. They are requeued or cancelled, by their own QOS.
manage() { sacctmgr -i "$@" >/dev/null; }
manage add qos spare
manage add qos scrap PreemptMode=cancel
manage add qos first Preempt=spare,scrap
manage add account shared
manage add user root account=shared qos=normal,spare,scrap,first
await sbatch --test-only -A shared -q first --wrap true
job() { submit -A shared -J "$1" -q "$2" -w "$3" --gres=gpu:"$4" -t 10 -o "$1.out" --wrap 'echo up; sleep 100'; }
started() { await shows "$1" %T RUNNING && await grep -q up "$2.out"; }
safe=$(job safe normal node1 1) && started "$safe" safe
spare=$(job spare spare node1 1) && started "$spare" spare
scrap=$(job scrap scrap node2 2) && started "$scrap" scrap

too_big=$(job too-big first node1 2)
await shows "$too_big" %r Resources
squeue -h -S j -o '%j %T'
scancel "$too_big"

one=$(job one first node1 1) && started "$one" one
await shows "$spare" %T PENDING
two=$(job two first node2 1) && started "$two" two
await accounted "$scrap"
echo after:
squeue -h -S j -o '%j %T'
scontrol show job "$spare" | grep -o 'Restarts=[0-9]*'
sacct -n -P -X -j "$scrap" -o JobName,State
sacct -n -P -X -D -j "$spare" -o JobName,State | head -1
grep -ho 'DUE TO PREEMPTION' scrap.out spare.out
scancel -A shared
is_empty() { [[ -z $(squeue -h) ]]; }
await is_empty
await sacctmgr -i delete account shared
manage delete qos first,spare,scrap
