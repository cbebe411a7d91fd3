# Singleton does not keep the tasks of one array apart.
j=$(submit -J one -d singleton -a 1-3 --wrap 'exec sleep 60')
for task in 1 2 3; do await shows "${j}_$task" %T RUNNING; done
squeue -h -r -j "$j" -o '%K %T %r' | sort
