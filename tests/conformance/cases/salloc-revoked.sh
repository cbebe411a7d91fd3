# Cancelling an allocation, held or running, and what salloc then does.
salloc -H -J held true 2>err &
queued() { j=$(squeue -h -n "$1" -o %i) && [[ $j ]]; }
await queued held
await grep -q queued err
scancel "$j"; wait $!; echo "pending: exit $?"
grep -o 'Job allocation .* has been revoked' err | mask "$j"
salloc -J running -K sh -c 'touch up; exec sleep 30' 2>err &
await test -e up; queued running
scancel "$j"; wait $!; echo "running with -K: exit $?"
grep -o 'Job allocation .* has been revoked' err | mask "$j"
finish "$j"; sacct -n -X -P -j "$j" -o State | cut -d' ' -f1
