# srun drains its stdin even if no task reads, and right-aligns labels.
printf 'a\nb\nc\n' >lines
while read -r line; do srun sh -c "sleep 1; echo $line"; done <lines
while read -r line; do srun echo "$line" </dev/null; done <lines
srun -l -O -N1 -n11 echo x | sort | sed -n '1p;$p'
