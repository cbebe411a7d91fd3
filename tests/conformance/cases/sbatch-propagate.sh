# Soft limits reach the job unless --propagate leaves them out.
ulimit -Sn 333; ulimit -Ss 4000
show='echo "files $([ $(ulimit -n) = 333 ] && echo ours || echo other), stack $([ $(ulimit -s) = 4000 ] && echo ours || echo other)"'
srun sh -c "$show"
srun --propagate=NOFILE sh -c "$show"
srun --propagate=NONE sh -c "$show"
sbatch -Q -W -o log --propagate=STACK --wrap "$show"; cat log
