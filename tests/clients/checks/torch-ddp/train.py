import os
import socket
import sys

import torch
import torch.distributed as dist

env = os.environ
if sys.argv[1] == "srun":
    rank, size, local = (int(env[f"SLURM_{name}"]) for name in ("PROCID", "NTASKS", "LOCALID"))
    address = (env["MASTER_ADDR"], int(env["MASTER_PORT"]))
    listener = socket.create_server(address).detach() if rank == 0 else None
    store = dist.TCPStore(*address, size, is_master=rank == 0, master_listen_fd=listener)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
else:
    dist.init_process_group("gloo")
    rank, size, local = dist.get_rank(), dist.get_world_size(), int(env["LOCAL_RANK"])

total = torch.tensor(rank + 1)
dist.all_reduce(total)

# The gradient of w * (rank + 1), averaged over four ranks, is 2.5.
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
model(torch.tensor([rank + 1.0])).sum().backward()

gpu = env["CUDA_VISIBLE_DEVICES"].split(",")[local]
with open(f"{sys.argv[1]}.{rank}", "w") as report:
    print(rank, size, env["SLURMD_NODENAME"], gpu, total.item(), model.module.weight.grad.item(), file=report)
dist.barrier()
dist.destroy_process_group()
