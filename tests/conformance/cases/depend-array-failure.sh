# afterok needs every task of an array, afternotok one, and a task can be named.
a=$(submit -a 1-2 --wrap '[ $SLURM_ARRAY_TASK_ID = 1 ]')
ok=$(submit -d "afterok:$a" --wrap true); notok=$(submit -d "afternotok:$a" --wrap true)
one=$(submit -d "afterok:${a}_1" --wrap true); star=$(submit -d "afterany:${a}_*" --wrap true)
for j in $notok $one $star; do await shows "$j" %T COMPLETED; done
await shows "$ok" %r DependencyNeverSatisfied
squeue -h -j "$ok" -o %E | mask "$a"
sbatch -Q -H -d "afterok:${a}_9" --wrap true 2>/dev/null; echo "no such task: exit $?"
