# --time-min is shown while the job waits, as is --deadline, and may not exceed --time.
j=$(submit -H -t 60 --time-min=10 --wrap true)
scontrol show job "$j" | grep -o 'TimeLimit=[^ ]* TimeMin=[^ ]*'
sbatch -t 5 --time-min=10 --wrap true 2>/dev/null; echo "time-min over time: exit $?"
j=$(submit -H --deadline=2035-03-04T05:06:07 -t 5 --wrap true)
scontrol show job "$j" | grep -o 'Deadline=[^ ]*'
