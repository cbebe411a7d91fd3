# Changing several things at once, choosing jobs by name, and Nice without a value.
j=$(submit -J before -b now+1hour -x node2 --wrap true)
scontrol update job "$j" numnodes=2 excnodelist= minmemorynode=500 timemin=2 name=after
squeue -h -o '%j|%D|%x|%m'
scontrol update jobname=after comment=found
scontrol update jobid="$j" nice
squeue -h -o '%k|%y'
scontrol hold jobname=after
squeue -h -o %r
scontrol show job="$j" --oneliner | cut -d' ' -f1,2 | mask "$j"
