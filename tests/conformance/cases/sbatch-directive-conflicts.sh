# A # ends a directive even inside a word, and one form of memory does not override another.
printf '#!/bin/sh\n#SBATCH -J a#b\n#SBATCH --mem=100\ntrue\n' >job.sh
squeue -h -j "$(submit -H job.sh)" -o '%j %m'
squeue -h -j "$(submit -H --mem=200 job.sh)" -o %m
sbatch --mem-per-cpu=50 job.sh 2>err; echo "exit $?"
grep -o 'mutually exclusive' err
