# Steps divide their job's GPUs.
step() { echo "[$1] [$2]: $(salloc -Q $1 srun $2 sh -c 'echo $SLURM_PROCID=${CUDA_VISIBLE_DEVICES:-none}' 2>/dev/null | sort | xargs)"; }
step '-n2 --gres=gpu:2' ''
step '-n2 --gres=gpu:2' '-n1 --gres=gpu:1'
step '-n2 --gres=gpu:2' '--gres=none'
step '-n2 --gres=gpu:2' '--gpus-per-task=1'
step '-n2 --gres=gpu:2' '-n1 -G1'
step '-n2 --gpus-per-task=1' '-n1'
step '-n2 --gres=gpu:2' '--gpu-bind=map_gpu:1,0'
step '-n2 --gres=gpu:2' '--gpu-bind=mask_gpu:0x3,0x1'
step '-n4 --gres=gpu:2' '--gpu-bind=single:2'
step '-N2 -G3' ''
step '-N2 --gpus-per-node=2' '-N1 -n1 --gpus-per-node=1'
