# An empty list matches no job, an unknown node or cluster is refused, and -M names the cluster above the header.
fails() { local said; said=$("$@" 2>&1); echo "exit $?${said:+, with a message}"; }
submit -H -J waiting --wrap true >/dev/null
for option in -j -u -n -p; do echo "$option '': $(squeue -h -o %j "$option" '')"; done
fails squeue -w node9
fails squeue -M elsewhere
fails squeue 70001
squeue -M reference -o %j
squeue -M reference -h -o %j
