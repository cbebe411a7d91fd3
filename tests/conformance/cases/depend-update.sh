# Dependencies can be replaced and cleared, but not made circular.
a=$(submit -H --wrap true); b=$(submit -d "afterok:$a" --wrap true); c=$(submit -H --wrap true)
names() { mask "$a" A | mask "$b" B | mask "$c" C; }
scontrol update JobId="$a" Dependency="afterok:$b" 2>&1 | grep -o 'Circular job dependency'
scontrol update JobId="$b" Dependency="afterany:$c,after:$a+5"
squeue -h -j "$b" -o %E | names
scontrol update JobId="$b" Dependency=
await shows "$b" %T COMPLETED; echo cleared
d=$(submit -d "afterok:$a:$a,afterok:$c" --wrap true); squeue -h -j "$d" -o %E | names
d=$(submit -d "$a,$c" --wrap true); squeue -h -j "$d" -o %E | names
d=$(submit -d "AfterOK:$a" --wrap true); squeue -h -j "$d" -o %E | names
for bad in afterok: afterok:x "afterok:$a:" before:1 ""; do
  sbatch -Q -H -d "$bad" --wrap true 2>/dev/null; echo "'$bad': exit $?" | names
done
