# -W ends the other tasks some seconds after the first has ended.
srun -n2 -W1 sh -c '[ $SLURM_PROCID = 0 ] || { sleep 30; echo survived; }' 2>err; echo "exit $?"
grep -o 'First task exited 1s ago' err
