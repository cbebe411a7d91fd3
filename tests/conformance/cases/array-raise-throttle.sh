# Raising the limit of a running array starts more of it.
j=$(submit -a 1-6%1 --wrap 'exec sleep 60')
running() { [[ $(squeue -h -j "$j" -t R | wc -l) == "$1" ]]; }
await running 1
scontrol update JobId="$j" ArrayTaskThrottle=3
PATIENCE=70 await running 3
squeue -h -j "$j" -t PD -o '%i %r' | mask "$j"
