# --input=none, --output=none, appending, and labels in a file.
show='echo "$SLURM_PROCID:$(cat)"'
echo hello | srun -n2 -i none sh -c "$show" | sort | xargs
srun -n2 -o none -e err sh -c 'echo out; echo err >&2'; cat err
echo old >kept; srun -o kept --open-mode=append echo new; cat kept
srun -n2 -l -o labelled echo x; sort labelled
