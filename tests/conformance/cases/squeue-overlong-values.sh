# Right-justified times and node lists run over their column; other values are cut. Unknown fields are passed over.
j=$(submit -J a_long_name -N2 -t 12-0 --wrap 'sleep 300')
await shows "$j" %T RUNNING
squeue -o '%.4j|%.9l|%9l|%.4N|%4N|%.4R|'
squeue -O 'Name:12,Flavour,NumNodes:6|' 2>errors
echo "exit $?: $(grep -o 'Invalid job format specification' errors)"
