# A job that is requeued has not ended, as far as its dependents can tell.
a=$(submit --wrap 'exec sleep 60')
b=$(submit -d "afterany:$a" --wrap true); c=$(submit -d "afternotok:$a" --wrap true)
await shows "$a" %T RUNNING
scontrol requeuehold "$a"
await shows "$a" %T PENDING
squeue -h -j "$a" -o %r
squeue -h -j "$b,$c" -o '%T %r'
scancel "$a"
await shows "$b" %T COMPLETED; await shows "$c" %T COMPLETED; echo both ran
