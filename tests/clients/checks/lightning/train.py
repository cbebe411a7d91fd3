import os
import socket
import time
from pathlib import Path

import lightning
import torch
from lightning.pytorch.plugins.environments import SLURMEnvironment

restarts = int(os.environ.get("SLURM_RESTART_COUNT", 0))


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.zeros(()))
        self.first_step = None

    def training_step(self, batch):
        # Each rank pulls toward its own slope, 2 or 4; only averaged gradients reach 3.
        return (self.slope - (2 + 2 * self.global_rank)) ** 2

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.25)

    def on_train_epoch_start(self):
        if self.first_step is None:
            self.first_step = self.global_step
        if self.current_epoch == 2 and not restarts:
            Path(f"waiting.{self.global_rank}").touch()
            time.sleep(300)


trainer = lightning.Trainer(
    accelerator="cpu",
    strategy="ddp",
    devices=1,
    num_nodes=2,
    max_epochs=6,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
cluster = trainer.strategy.cluster_environment
assert isinstance(cluster, SLURMEnvironment), cluster
assert cluster.resolve_root_node_address(os.environ["SLURM_NODELIST"]) == "node1"
if cluster.global_rank() == 0:
    # PyTorch's store listens on every interface, unless this process already serves that port.
    address = (cluster.main_address, cluster.main_port)
    listener = socket.create_server(address).detach()
    store = torch.distributed.TCPStore(
        *address, is_master=True, wait_for_workers=False, multi_tenant=True, master_listen_fd=listener
    )
model = Line()
trainer.fit(model, torch.utils.data.DataLoader(range(8)), ckpt_path="hpc" if restarts else None)
with open(f"result.{trainer.global_rank}", "w") as report:
    print(trainer.node_rank, trainer.world_size, restarts, model.first_step, f"{model.slope.item():.3f}", file=report)
