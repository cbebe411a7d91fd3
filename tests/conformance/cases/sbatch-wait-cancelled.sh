# What --wait returns when the job is cancelled while it runs.
id_of() { j=$(squeue -h -n "$1" -o %F | sort -u) && [[ $j ]]; }
sbatch -Q -W -J run --wrap 'touch up; exec sleep 60' & await test -e up; id_of run; scancel "$j"; wait $!; echo "running: exit $?"
