"""The entry point of the `stoker` command."""

import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from stoker import __version__
from stoker.daemons import ERROR_PREFIX
from stoker.errors import StokerError
from stoker.text import legible

# In the order of --help. Each is the function or group of its name, in the module of its name.
SUBCOMMANDS = {
    "Jobs": ("status", "why", "logs", "gpus", "usage", "volume", "check", "web"),
    "Training runs": ("train", "sweep", "rerun", "machines", "workspace", "experiment"),
    "Their results": ("runs", "files", "collect", "view", "compare", "tensorboard", "storage"),
    "Inside a running or retained job": ("shell", "stacks", "cp", "forward", "retain", "retained", "release"),
    "Access": ("login", "logout", "token", "user", "audit"),
    "A cluster on this machine": ("up", "down", "link", "doctor", "completion"),
    "A cluster of many machines": ("controller", "agent", "invite", "revoke", "reload", "import_", "pool"),
    "Outliving the controller": ("backup", "restore", "migrate", "standby"),
}


def main() -> None:
    try:
        build_app(sys.argv[1:])(prog_name="stoker")
    except StokerError as error:
        print(ERROR_PREFIX + legible(str(error)), file=sys.stderr)
        sys.exit(error.exit_status)
    except BrokenPipeError:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.raise_signal(signal.SIGPIPE)
    except OSError as error:
        subject = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes | os.PathLike) else ""
        sys.exit(ERROR_PREFIX + legible(f"{subject}{error.strerror or error}"))


def build_app(arguments: Sequence[str] = ()) -> typer.Typer:
    """If `arguments` name a subcommand, only that one is imported: most would not use gRPC's 200 ms."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_stoker)
    if {"--version", "-V"} & set(arguments[:1]):
        return app
    every = [(panel, name) for panel, names in SUBCOMMANDS.items() for name in names]
    named = [(panel, name) for panel, name in every if name.removesuffix("_") in arguments[:1]]
    for panel, name in named or every:
        subcommand = getattr(importlib.import_module(f"stoker_cli.admin.{name}"), name)
        if isinstance(subcommand, typer.Typer):
            app.add_typer(subcommand, name=name, rich_help_panel=panel)
        else:
            app.command(name.removesuffix("_"), rich_help_panel=panel)(subcommand)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(f"stoker {__version__}")
        raise typer.Exit


def _stoker(
    version: Annotated[
        bool, typer.Option("--version", "-V", callback=_print_version, is_eager=True, help="Print Stoker's version.")
    ] = False,
) -> None:
    """A Slurm-compatible batch scheduler for GPU training. Start with `stoker up`, then use sbatch and srun."""
