# A lone srun honours --hold and --dependency.
srun -H -J held echo released 2>err &
queued() { j=$(squeue -h -n held -o %i) && [[ $j ]]; }
await queued; await grep -q queued err
squeue -h -j "$j" -o %r
scontrol release "$j"; wait $!; mask "$j" <err
first=$(submit --wrap 'sleep 1; touch first')
srun -Q -d "afterok:$first" ls first
