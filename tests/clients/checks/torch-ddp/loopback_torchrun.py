"""torchrun's store listens on every interface, unless its process already serves that port."""

import os
import socket

from torch.distributed import TCPStore, run

if os.environ["SLURM_NODEID"] == "0":
    address = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    listener = socket.create_server(address).detach()
    store = TCPStore(*address, is_master=True, wait_for_workers=False, multi_tenant=True, master_listen_fd=listener)
run.main()
