# Snakemake's Slurm executor: a two-stage DAG with a GPU rule, then a rule that fails.

# Snakemake drops SLURM_CONF, with most SLURM_* variables, before it calls srun inside a job.
# A Slurm whose configuration is not at the default path cannot start steps unless it is put back.
if [[ ${SLURM_CONF:-} ]]; then
  mkdir bin
  printf '#!/bin/bash\nSLURM_CONF=%q exec %q "$@"\n' "$SLURM_CONF" "$(command -v srun)" >bin/srun
  chmod +x bin/srun
  PATH=$PWD/bin:$PATH
fi

export XDG_CACHE_HOME=$PWD/cache
run() {
  timeout 100 python -m snakemake "$@" --executor slurm --jobs 4 --latency-wait 5 --scheduler greedy \
    --seconds-between-status-checks 1 --slurm-init-seconds-before-status-checks 1
}

run total >total.log 2>&1
read -r result <total.txt
[[ $result == "25 4 debug "[01] ]] || { echo "unexpected result: $result" >&2; exit 1; }

if run broken >broken.log 2>&1; then exit 1; fi
grep -q "SLURM status is: 'FAILED'" broken.log
