# --test-only says on stderr where the job would start, and queues nothing.
clean() { sed -E 's/Job [0-9]+/Job ID/; s/at [0-9T:-]+/at TIME/'; }
sbatch --test-only -n2 --wrap true 2>&1 >/dev/null | clean
sbatch --test-only -N2 -c3 --parsable --wrap true 2>&1 | clean
srun --test-only -p debug -c2 true 2>&1 | clean
sbatch --test-only -c 99 --wrap true 2>/dev/null; echo "too large: exit $?"
sbatch --test-only -p nowhere --wrap true 2>/dev/null; echo "no partition: exit $?"
echo "queued: $(squeue -h | wc -l)"
