# A step may not ask for more memory than its job has, and --mem=0 is all of it.
step() { salloc -Q -n2 --mem=400 srun -n1 "$@" true 2>/dev/null; echo "$*: exit $?"; }
step --mem=400
step --mem=401
step --mem=0
step --mem-per-cpu=100
step --gres=gpu:1
step --gres=none
step -c3
step -p debug
step -t 500
