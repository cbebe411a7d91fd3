"""The texts of --help and --usage."""

import textwrap
from collections.abc import Sequence

from stoker.options.option import Option, Support

_WIDTH = 100
_HELP_COLUMN = 34
_HEADINGS = {Support.NO_EFFECT: "Accepted, with no effect here:", Support.REFUSED: "Not supported:"}


def help_text(synopsis: str, summary: str, options: Sequence[Option], epilogue: str) -> str:
    rows = [_row(option) for option in options if option.support is Support.IMPLEMENTED]
    paragraphs = [f"Usage: {synopsis.rstrip()}", summary, "\n".join(["Options:", *rows])]
    for support, heading in _HEADINGS.items():
        if names := sorted(option.name for option in options if option.support is support):
            paragraphs.append(f"{heading}\n{_fill(' '.join(names), '  ', '  ')}")
    return "\n\n".join(filter(None, [*paragraphs, epilogue.strip("\n")])) + "\n"


def usage_text(command: str, options: Sequence[Option], operands: str) -> str:
    words = [f"[{option.name}{option.placeholder}]" for option in options if option.support is Support.IMPLEMENTED]
    start = f"Usage: {command} "
    return _fill(" ".join([*words, operands]), start, " " * len(start)) + "\n"


def _row(option: Option) -> str:
    # Long names line up, whether or not a short one comes first.
    names = (" " * 6 if option.synopsis.startswith("--") else "  ") + option.synopsis
    indent = " " * _HELP_COLUMN
    if len(names) + 2 > _HELP_COLUMN:
        return f"{names}\n{_fill(option.help, indent, indent)}"
    return _fill(option.help, names.ljust(_HELP_COLUMN), indent)


def _fill(text: str, first_indent: str, indent: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=first_indent, subsequent_indent=indent, break_on_hyphens=False)
