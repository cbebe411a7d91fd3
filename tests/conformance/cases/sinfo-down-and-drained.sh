# A draining node counts as allocated, and one both down and drained shows as drained; -lR and -Nl.
dates() { sed -E 's/[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}/YYYY-MM-DDTHH:MM:SS/g'; }
node_is() { sinfo -h -N -p main -o '%N %T' | grep -qx "$1 $2"; }
trap 'scontrol update NodeName=node[1-2] State=RESUME; await node_is node2 idle' EXIT
j=$(submit -w node1 --wrap 'sleep 300')
await shows "$j" %T RUNNING
scontrol update node=node1 state=drain reason='a b'
sinfo -o '%F %C %A'
sinfo -h -Nl
sinfo -h -lR | dates
scontrol update node=node2 state=down reason=x
scontrol update node=node2 state=drain reason=y
sinfo
sinfo -h -n node2 -p main -O 'StateComplete:|,Reason:'
