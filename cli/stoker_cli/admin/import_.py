"""`stoker import`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from stoker.config import slurm
from stoker.text import counted
from stoker_cli.admin.messages import note


def import_(
    slurm_conf: Annotated[Path, typer.Argument(metavar="SLURM_CONF", help="The gres.conf beside it is read too.")],
) -> None:
    """Print a slurm.conf as a stoker.toml, ending with each setting that was not carried over."""
    conversion = slurm.convert(slurm_conf)
    print(conversion.text(), end="")
    if conversion.omissions and not sys.stdout.isatty():
        count = counted(len(conversion.omissions), "setting")
        note(f"{count} not carried over; the output ends with the list")
