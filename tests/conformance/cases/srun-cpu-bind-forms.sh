# Forms of --cpu-bind and friends that scripts use are accepted.
for option in --cpu-bind=none --cpu-bind=cores --cpu-bind=threads --cpu-bind=sockets --cpu-bind=no --cpu-bind=rank --cpu-bind=ldoms \
  --cpu-bind=q,cores --cpu-bind=bogus --cpu_bind=cores --hint=nomultithread --mem-bind=local --accel-bind=gn --gpu-bind=closest \
  --mpi=none --mpi=bogus --kill-on-bad-exit=0 --wait=0 --export=NONE --unbuffered --exclusive --threads-per-core=1 -s; do
  srun "$option" /bin/true >/dev/null 2>&1; echo "$option: exit $?"
done
