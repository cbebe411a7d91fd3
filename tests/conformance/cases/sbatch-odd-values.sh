# Values at the edge of what is accepted.
ask() { sbatch -Q -H "$@" --wrap true 2>/dev/null; echo "$*: exit $?"; }
ask -n0; ask -c0; ask -N2-1; ask -N1k; ask --mem=1.5G; ask --mem=1GB; ask --mem=1gb; ask --mem=-1; ask --mem=
ask -t -1; ask -t infinite; ask -t 1:2:3:4; ask -t 90:90; ask -t ''; ask --ntasks-per-node=0; ask -G0; ask --gres=gpu
ask --signal=SIGTERM@0; ask --signal=R:USR1; ask --mail-type=begin; ask --mail-type=bogus; ask --open-mode=x
ask --begin=teatime; ask --begin=tomorrow; ask --begin=now+1; ask --begin=010235; ask --begin=25:00; ask -J ''; ask -o ''
ask -a 1-3%0; ask -a 5-1; ask -a 1-5:0; ask -a '[1-3]'; ask -w ''; ask -x node9; ask -C ''; ask -L x; ask -L ''
ask --exclusive=user; ask --qos=normal; ask --tmp=1G; ask --wait-all-nodes=1; ask -m '*:cyclic'; ask --export=; ask --mail-user='a@b c@d'
