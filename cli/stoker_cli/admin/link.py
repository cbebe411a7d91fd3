"""`stoker link`."""

import os
import shutil
from pathlib import Path
from typing import Annotated

import typer

from stoker.client import find_layout
from stoker.errors import StokerError
from stoker.layout import Layout
from stoker.text import counted
from stoker_cli.admin import folders
from stoker_cli.admin.messages import note, say
from stoker_cli.commands import NAMES


def link(
    folder: Annotated[
        Path | None, typer.Argument(metavar="FOLDER", help="Default: ~/.local/bin, or for root /usr/local/bin.")
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Take the links away again.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Link even though that hides another Slurm.")] = False,
) -> None:
    """Install sbatch, srun and the rest for good, as links to the current cluster's."""
    folder = (folder or (Path("/usr/local/bin") if os.geteuid() == 0 else Path.home() / ".local" / "bin")).absolute()
    links = [folder / name for name in NAMES]
    if remove:
        ours = [path for path in links if _is_our_link(path)]
        for path in ours:
            path.unlink()
        say(f"Removed {counted(len(ours), 'link')} from {folder}.")
        return
    layout = find_layout(os.environ)
    if not folders.is_cluster(layout):
        raise StokerError(f"there is no cluster in {layout.root}: start one with `stoker up`, or source its DIR/env")
    if in_the_way := [path for path in links if os.path.lexists(path) and not _is_our_link(path)]:
        raise StokerError(f"{in_the_way[0]} exists and is no link of Stoker's: name another folder")
    search = [Path(entry).absolute() for entry in os.get_exec_path()]
    if folder in search and not force:
        _check_hides_nothing(search[search.index(folder) + 1 :], folder)
    folder.mkdir(parents=True, exist_ok=True)
    for path in links:
        path.unlink(missing_ok=True)
        path.symlink_to(layout.bin / path.name)
    say(f"Linked {', '.join(NAMES)} in {folder} to the cluster in {layout.root}.")
    if folder not in search:
        note(f"{folder} is not on your PATH")


def _is_our_link(path: Path) -> bool:
    """To some cluster's command, even one whose folder has been removed."""
    if not path.is_symlink():
        return False
    target = path.readlink()
    layout = Layout(target.parent.parent)
    return target == layout.bin / path.name and (folders.is_cluster(layout) or not path.exists())


def _check_hides_nothing(later: list[Path], folder: Path) -> None:
    for entry in later:
        other = shutil.which("sbatch", path=entry)
        if other and not folders.is_cluster(Layout(Path(other).resolve().parent.parent)):
            raise StokerError(f"links in {folder} would hide {other}: give --force, or source DIR/env when you need it")
