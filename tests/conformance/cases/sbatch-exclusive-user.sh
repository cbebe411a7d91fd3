# --exclusive=user takes only the CPUs asked for, and the user's other jobs share the node.
j=$(submit -a 1-3 -w node1 --exclusive=user --wrap 'exec sleep 60')
for task in 1 2 3; do await shows "${j}_$task" %T RUNNING; done
squeue -h -j "$j" -o '%C %N'
