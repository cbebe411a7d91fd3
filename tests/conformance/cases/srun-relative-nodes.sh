# A step picks its nodes within the job by -r, -w and -x.
cat >job.sh <<'SCRIPT'
#!/bin/bash
#SBATCH -N2 -n4 --ntasks-per-node=2 -o log
where() { echo "$*: $(srun "$@" sh -c 'echo $SLURM_PROCID@$SLURMD_NODENAME' 2>/dev/null | sort | xargs)"; }
where
where -N1 -n1 -r1
where -N1 -n2 -r0
where -N1 -n1 -w node2
where -N1 -n1 -x node1
where -n1
where -n3
where --ntasks-per-node=1
where -w node2
where -N1 -n1 -r2
where -N3
SCRIPT
sbatch -Q -W job.sh; cat log
