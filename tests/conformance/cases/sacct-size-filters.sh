# Selecting by CPUs, nodes, time limit and past state; --units; windows that end before they begin.
fails() { local said; said=$("$@" 2>&1); echo "exit $?${said:+, with a message}"; }
# A short job's name, partition and request can reach accounting some seconds after its final state.
recorded() { finish "$1" && await sh -c "! sacct -nPX -j $1 -o Partition | grep -qx ''"; }
a=$(submit -J small -t 5 --mem=300 --wrap true)
b=$(submit -J large -t 50 -N2 -n4 --mem=1536 --wrap 'srun true; exit 3')
recorded "$a"
recorded "$b"
names() { echo "$*: $(sacct -nPX -j "$a,$b" -o JobName "$@" | paste -sd' ')"; }
names -I 4
names -I 1-4
names -i 2
names -k 5
names -k 10 -K 60
names -s F
names -s R
sacct -nP -j "$b" -o JobID,AllocTRES,Layout,DerivedExitCode --units=G | mask "$b"
fails sacct -S 2099-01-01
fails sacct -S now -E now-1hour
