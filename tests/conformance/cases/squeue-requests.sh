# What a waiting job asked for, by letter and by name; -P and --start.
a=$(submit -J ranged -H -N1-2 -p main,debug -t 3 --no-requeue --wrap true)
b=$(submit -J dated -b 2035-01-01 -t 10 --exclusive -x node2 -c2 --mem-per-cpu=1536 --wrap true)
await shows "$b" %r BeginTime
squeue -S i -o '%j|%c|%C|%D|%h|%m|%x|%B|%S|%e'
squeue -S i -O 'MaxNodes:|,NumTasks:|,cpus-per-task:|,BatchFlag:|,Requeue:|,RestartCnt:|,tres-alloc:'
squeue -P -h -j "$a" -o %P | sort
squeue --start -h -j "$b" | mask "$b" | tr -s ' '
