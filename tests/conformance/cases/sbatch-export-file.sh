# --export-file takes NUL-separated variables from a file or a descriptor.
printf 'A=one two\0B=x,y\0' >vars
export C=caller
sbatch -Q -W -o log --export-file=vars --wrap 'echo "A=$A B=$B C=$C"'; cat log
sbatch -Q -W -o log --export-file=7 --wrap 'echo "A=$A B=$B C=$C"' 7<vars; cat log
sbatch --export-file=missing --wrap true 2>/dev/null; echo "missing: exit $?"
