"""Every Slurm command's options, for completion and the docs."""

from typing import Any

from stoker.options.command import Command
from stoker.options.job import SALLOC, SBATCH, SRUN
from stoker.options.sacct import SACCT
from stoker.options.sattach import SATTACH
from stoker.options.sbcast import SBCAST
from stoker.options.scancel import SCANCEL
from stoker.options.scontrol import SCONTROL
from stoker.options.seff import SEFF
from stoker.options.sharing import SACCTMGR, SPRIO, SSHARE
from stoker.options.sinfo import SINFO
from stoker.options.squeue import SQUEUE
from stoker.options.sstat import SSTAT

JOB_COMMANDS: tuple[Command[Any], ...] = (SBATCH, SRUN, SALLOC)
OTHER_COMMANDS: tuple[Command[Any], ...] = (
    SATTACH,
    SBCAST,
    SQUEUE,
    SINFO,
    SACCT,
    SSTAT,
    SEFF,
    SCANCEL,
    SCONTROL,
    SACCTMGR,
    SSHARE,
    SPRIO,
)
COMMANDS = JOB_COMMANDS + OTHER_COMMANDS
