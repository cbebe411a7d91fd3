# sstat shows a job's first step, all of them with -a, or the one named.
j=$(submit -w node1 -n2 --wrap 'srun sh -c "touch up; exec sleep 300"')
await test -e up
await sh -c "sstat -n -j $j -o JobID | grep $j"
sstat -P -j "$j" -o JobID,NTasks | mask "$j"
sstat -a -p -j "$j" -o jobid,ntasks,nodelist | mask "$j"
sstat -nP "$j.batch" -o JobID | mask "$j"
sstat -nP -j 9999999 -o JobID 2>/dev/null
echo "exit $?"
