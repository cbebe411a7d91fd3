# sbcast copies a file to the job's nodes, and replaces one only with --force.
echo one >source; chmod 640 source
cat >job.sh <<'SCRIPT'
#!/bin/bash
#SBATCH -o log
sbcast source "$PWD/copy"; echo "exit $?: $(cat copy) $(stat -c %a copy)"
echo two >source
sbcast source "$PWD/copy" 2>/dev/null; echo "again: exit $(($? != 0)): $(cat copy)"
sbcast -f source "$PWD/copy"; echo "forced: exit $?: $(cat copy)"
sbcast source relative; cat relative
SCRIPT
sbatch -Q -W job.sh; cat log
sbcast source "$PWD/outside" 2>/dev/null; echo "outside a job: exit $?"
