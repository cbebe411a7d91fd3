# Fair Tree: an account that has had more than its share goes last with all that is below it, whoever asked first.
manage() { sacctmgr -i "$@" >/dev/null; }
manage add account busy,calm
manage add account worked,rested parent=busy
manage add account quiet parent=calm
manage add qos keen priority=10
manage add user root account=worked,rested,quiet qos=normal,keen
await sbatch --test-only -A quiet -q keen --wrap true
finish "$(submit -A worked -N2 --gres=gpu:2 -o /dev/null --wrap 'sleep 3')"

everything=(-N2 --gres=gpu:2 -t 5 -o /dev/null)
gate=$(submit -A worked "${everything[@]}" --wrap 'until [ -e open ]; do sleep 0.1; done')
await shows "$gate" %T RUNNING
queue() { submit -J "$1" "${@:2}" "${everything[@]}" --wrap "echo $1 >>order" >/dev/null; }
queue worked -A worked
queue rested -A rested
queue quiet -A quiet
order() { squeue -h -t PD -S -p,i -o %j | xargs; }
is_ranked() { [[ $(order) == "quiet rested worked" ]]; }
PATIENCE=90 await is_ranked
order

niced=$(submit -A worked -q keen --nice=7 --gres=gpu:1 -c 2 -t 5 -o /dev/null --wrap true)
await shows "$niced" %r Priority
sprio -j "$niced" -o "%9r %.10J %.10j %.10Q %.10q %.5N"
sprio -w
scancel "$niced"
touch open
is_empty() { [[ -z $(squeue -h) ]]; }
PATIENCE=60 await is_empty
cat order
manage delete user root account=worked,rested,quiet
manage delete account worked,rested,quiet
manage delete account busy,calm
manage delete qos keen
