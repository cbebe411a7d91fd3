# The reason for which a job waits, under each kind of limit.
manage() { sacctmgr -i "$@" >/dev/null; }
is_empty() { [[ -z $(squeue -h) ]]; }
is_limited() { [[ $(squeue -h -j "$1" -o %r) =~ Max|Grp|Min ]]; }
count=0
# probe account|qos LIMIT [OPTION...]: a job with one GPU runs, and another asks for one or for OPTIONs.
probe() {
  local name=limited$((++count)) first second
  manage add qos "$name" $([[ $1 == qos ]] && echo "$2")
  manage add account "$name" $([[ $1 == account ]] && echo "$2")
  manage add user root account="$name" qos="$name"
  local job=(-A "$name" -q "$name" --gres=gpu:1 -t 10 -o /dev/null --wrap 'sleep 60')
  await sbatch --test-only "${job[@]}"
  first=$(submit "${job[@]}")
  await shows "$first" %T RUNNING
  second=$(submit "${job[@]}" "${@:3}")
  await is_limited "$second"
  echo "$1 $2: $(squeue -h -j "$second" -o '%T %r')"
  scancel "$second" "$first"
  await is_empty
  await accounted "$first"
  manage delete account "$name"
  manage delete qos "$name"
}
probe account GrpJobs=1
probe account MaxJobs=1
probe account GrpTRES=gres/gpu=1
probe account GrpTRES=cpu=1
probe account GrpTRESMins=gres/gpu=15
probe account GrpTRESRunMins=gres/gpu=15
probe account MaxTRES=gres/gpu=1 --gres=gpu:2
probe account MaxWall=10 -t 11
probe qos GrpJobs=1
probe qos GrpTRES=gres/gpu=1
probe qos GrpTRESMins=gres/gpu=15
probe qos MaxJobsPerUser=1
probe qos MaxJobsPerAccount=1
probe qos MaxTRESPerUser=gres/gpu=1
probe qos MaxTRESPerAccount=gres/gpu=1
probe qos MaxTRES=gres/gpu=1 --gres=gpu:2
probe qos MaxTRESMins=gres/gpu=10 -t 11
probe qos MaxWall=10 -t 11
probe qos MinTRES=gres/gpu=1 --gres=gpu:0
