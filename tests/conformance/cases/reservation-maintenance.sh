# A job that would run into a maintenance window waits, and says so; a shorter one runs.
scontrol create reservation ReservationName=window StartTime=now+1hour Duration=60 Users=nobody Nodes=ALL Flags=MAINT >/dev/null
long=$(submit -t 120 --wrap true); short=$(submit -t 5 --wrap true)
await shows "$short" %T COMPLETED
waits() { [[ $(squeue -h -j "$long" -o %r) == ReqNode* ]]; }
await waits; squeue -h -j "$long" -o '%T %r'
scontrol delete ReservationName=window
await shows "$long" %T COMPLETED; echo ran
