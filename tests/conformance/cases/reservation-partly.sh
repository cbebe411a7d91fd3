# A job that needs a reserved node besides a free one waits for the reservation, and holds nobody up.
scontrol create reservation ReservationName=theirs StartTime=now Duration=60 Users=nobody Nodes=node2 >/dev/null
wide=$(submit -N2 -t 5 --wrap true); small=$(submit -t 500 --wrap 'echo $SLURMD_NODENAME' -o log)
await shows "$small" %T COMPLETED; cat log
waits() { [[ $(squeue -h -j "$wide" -o %r) == ReqNode* ]]; }
await waits; squeue -h -j "$wide" -o '%T %r'
sbatch --reservation=theirs --wrap true 2>&1 | grep -o 'Access denied to requested reservation'
scancel "$wide"; scontrol delete ReservationName=theirs
