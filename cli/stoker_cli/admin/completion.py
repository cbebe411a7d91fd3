"""`stoker completion`: scripts that hold all they offer, so that pressing Tab starts no Python."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any

import typer

from stoker.options import Option, Support
from stoker.options.catalog import COMMANDS
from stoker_cli.admin import run_options
from stoker_cli.admin.app import build_app


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


@dataclass(frozen=True)
class Offer:
    """One name of an option."""

    name: str
    help: str
    needs_value: bool
    # Shell words that give its values. With none, files are offered.
    values: str = ""


@dataclass(frozen=True)
class Menu:
    # A command, or "stoker" and one of its subcommands.
    command: str
    offers: Sequence[Offer]
    operands: str = ""


_OWN_JOBS = "$(squeue --me -h -o %F 2>/dev/null)"
_NODES = "$(sinfo -h -N -o %N 2>/dev/null)"
_LIVE_VALUES = {
    "--partition": "$(sinfo -h -o %R 2>/dev/null)",
    "--nodelist": _NODES,
    "--exclude": _NODES,
    "--jobs": _OWN_JOBS,
    "--jobid": _OWN_JOBS,
}
_LIVE_OPERANDS = {"scancel": _OWN_JOBS, "stoker logs": _OWN_JOBS, "stoker shell": _OWN_JOBS}

# bash and zsh share this function. It sets `offers` from `command`, `previous` and `word`.
_OFFERS = """\
_stoker_offers() {{
  local option=$previous
  [[ $word == --*=* ]] && option=${{word%%=*}}
  case "$command $option" in
{values}
  esac
  case "$command $word" in
{names}
  esac
}}
"""
_BASH = """\
_stoker() {{
  local line=${{COMP_LINE:0:COMP_POINT}} words command previous word offers
  read -ra words <<<"$line"
  [[ $line == *' ' ]] && words+=('')
  command=${{words[0]##*/}} previous=${{words[-2]}} word=${{words[-1]}}
  [[ $command == stoker && ${{#words[@]}} -gt 2 ]] && command="stoker ${{words[1]}}"
  _stoker_offers
  COMPREPLY=()
  for line in $offers; do [[ $line == "${{word#*=}}"* ]] && COMPREPLY+=("$line"); done
  [[ ${{COMPREPLY[0]-}} != *= ]] || compopt -o nospace 2>/dev/null
  return 0
}}
complete -o default -F _stoker {commands}
"""
_ZSH = """\
_stoker() {{
  local command=${{words[1]:t}} previous=${{words[CURRENT-1]}} word=$PREFIX offers
  [[ $command == stoker && CURRENT -gt 2 ]] && command="stoker ${{words[2]}}"
  _stoker_offers
  compset -P '--*='
  [[ -n $offers ]] || {{ _files; return; }}
  compadd -S '' -- ${{(M)${{=offers}}:#*=}}
  compadd -- ${{${{=offers}}:#*=}}
}}
compdef _stoker {commands}
"""


def completion(shell: Annotated[Shell, typer.Argument(metavar="bash|zsh|fish", help="The shell.")]) -> None:
    """Print Tab completion for stoker and the Slurm commands.

    In ~/.bashrc or ~/.zshrc: source <(stoker completion bash). In fish: stoker completion fish | source.
    """
    menus = [*_slurm_menus(), *_stoker_menus()]
    if shell is Shell.FISH:
        print("\n".join(line for menu in menus for line in _fish_lines(menu)))
    else:
        commands = " ".join(menu.command for menu in menus if " " not in menu.command)
        print(_offers_function(menus) + (_BASH if shell is Shell.BASH else _ZSH).format(commands=commands), end="")


def _slurm_menus() -> Iterator[Menu]:
    for command in COMMANDS:
        yield Menu(command.name, _offers(command.options), _LIVE_OPERANDS.get(command.name, ""))


def _offers(options: Sequence[Option]) -> list[Offer]:
    return [
        Offer(name, option.help, option.needs_value, _values(option))
        for option in options
        if option.support is Support.IMPLEMENTED
        for name in option.names
    ]


def _values(option: Option) -> str:
    return _LIVE_VALUES.get(option.name) or " ".join(option.choices)


def _stoker_menus() -> Iterator[Menu]:
    root: Any = typer.main.get_command(build_app())
    yield Menu("stoker", _typer_offers(root), " ".join(root.commands))
    for name, command in root.commands.items():
        offers = _offers(run_options.SHOWN) if name in ("train", "sweep") else _typer_offers(command)
        yield Menu(f"stoker {name}", offers, _LIVE_OPERANDS.get(f"stoker {name}", ""))


def _typer_offers(command: Any) -> list[Offer]:
    options = [parameter for parameter in command.params if parameter.param_type_name == "option"]
    offers = [Offer(name, option.help or "", not option.is_flag) for option in options for name in option.opts]
    return [*offers, Offer("--help", "Print the options and what they do", needs_value=False)]


def _offers_function(menus: Sequence[Menu]) -> str:
    values, names = [], []
    for menu in menus:
        by_values: dict[str, list[str]] = {}
        for offer in menu.offers:
            if offer.needs_value:
                by_values.setdefault(offer.values, []).append(shlex.quote(f"{menu.command} {offer.name}"))
        values += [f'    {"|".join(cases)}) offers="{words}"; return ;;' for words, cases in by_values.items()]
        long_names = [offer.name + "=" * offer.needs_value for offer in menu.offers if offer.name.startswith("--")]
        names.append(f"    '{menu.command} -'*) offers='{' '.join(long_names)}' ;;")
    # Last, and `stoker` last of all, since the first pattern that matches is the one taken.
    for menu in sorted(menus, key=lambda menu: menu.command == "stoker"):
        names.append(f"    '{menu.command} '*) offers=\"{menu.operands}\" ;;")
    return _OFFERS.format(values="\n".join(values), names="\n".join(names))


def _fish_lines(menu: Menu) -> Iterator[str]:
    command, _, subcommand = menu.command.partition(" ")
    start = ["complete", "-c", command]
    if command == "stoker":
        start += ["-n", f"__fish_seen_subcommand_from {subcommand}" if subcommand else "__fish_use_subcommand"]
    if menu.operands:
        yield shlex.join([*start, "-f", "-a", menu.operands.removeprefix("$")])
    for offer in menu.offers:
        words = [*start, "-l" if offer.name.startswith("--") else "-s", offer.name.lstrip("-"), "-d", offer.help]
        if offer.needs_value:
            words += ["-x", "-a", offer.values.removeprefix("$")] if offer.values else ["-r"]
        yield shlex.join(words)
