"""Citing a word that is wrong, and guessing what it was meant to be."""

from collections.abc import Iterable
from difflib import get_close_matches

from stoker.text import legible

# No name of ours is this long, and comparing takes quadratic time.
_LONGEST_WORD = 64


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice most like `word`, ignoring case, if any is like it at all."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word[:_LONGEST_WORD].lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def quoted(text: str) -> str:
    """A user's text as a message cites it: in quotes, and cut if it would bury the rest."""
    ellipsis = "..." if len(text) > _LONGEST_WORD else ""
    return f"'{legible(text[:_LONGEST_WORD])}{ellipsis}'"
