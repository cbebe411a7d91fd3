# Which lines sinfo keeps and merges, and how it sorts them.
node_is() { sinfo -h -N -p main -o '%N %T' | grep -qx "$1 $2"; }
j=$(submit -w node1 --wrap 'sleep 300')
await shows "$j" %T RUNNING
await node_is node1 mixed
ask() { echo "-- $*"; sinfo "$@"; }
ask
ask -S -P
ask -S N -o '%t %N'
ask -N -o '%N %t'
ask -o '%D %l'
ask -o '%N %c %z %C %F' -n node1
ask -n node2
ask -t down -o '%R %D %t'
ask -t down -o '%a %D'
ask -t 'mix&idle' -o '%P %D'
ask -d -o '%P %D'
ask -M reference -s
