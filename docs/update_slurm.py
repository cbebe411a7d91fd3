"""Rewrite the option tables that end slurm.md, from the options' declarations: `python docs/update_slurm.py`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from stoker.options import Command, Option, Support
from stoker.options.catalog import JOB_COMMANDS, OTHER_COMMANDS

PAGE = Path(__file__).with_name("slurm.md")
MARKER = "<!-- The rest of this page is written by docs/update_slurm.py. -->\n"

_HEADINGS = {
    Support.IMPLEMENTED: ("Implemented", "What it does"),
    Support.NO_EFFECT: ("Accepted, with no effect", "Why"),
    Support.REFUSED: ("Refused", "What the refusal says"),
}


def current_page() -> str:
    prose, _, _ = PAGE.read_text().partition(MARKER)
    groups = [JOB_COMMANDS, *([command] for command in OTHER_COMMANDS)]
    return prose + MARKER + "".join(f"{line}\n" for commands in groups for line in _section(commands))


def _section(commands: Sequence[Command[Any]]) -> Iterator[str]:
    yield f"\n## {', '.join(command.name for command in commands)}"
    takers: dict[tuple[str, str], dict[str, Option]] = {}
    for command in commands:
        for option in command.declared:
            takers.setdefault((option.spelling, option.help), {})[command.name] = option
    for support, (heading, column) in _HEADINGS.items():
        rows = [_row(by_command, len(commands), column) for by_command in _sorted(takers, support)]
        if rows:
            titles = [title for title in rows[0] if any(row[title] for row in rows)]
            yield f"\n### {heading}\n"
            yield _table_line(titles)
            yield _table_line(["---"] * len(titles))
            yield from (_table_line([row[title] for title in titles]) for row in rows)


def _sorted(takers: dict[tuple[str, str], dict[str, Option]], support: Support) -> list[dict[str, Option]]:
    chosen = [by_command for by_command in takers.values() if _first(by_command).support is support]
    return sorted(chosen, key=lambda by_command: _first(by_command).name)


def _first(by_command: dict[str, Option]) -> Option:
    return next(iter(by_command.values()))


def _row(by_command: dict[str, Option], command_count: int, column: str) -> dict[str, str]:
    option = _first(by_command)
    variables = dict.fromkeys(name for each in by_command.values() for name in each.variables.split())
    return {
        "Option": f"`{option.synopsis}`",
        "Only in": ", ".join(by_command) if len(by_command) < command_count else "",
        column: option.help.replace("*", r"\*").replace("<", r"\<"),
        "Variables": " ".join(f"`{name}`" for name in variables),
    }


def _table_line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


if __name__ == "__main__":
    PAGE.write_text(current_page())
