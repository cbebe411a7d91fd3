"""The options that shape the tables of sacct and sstat."""

from dataclasses import dataclass, field

from stoker.options import Option, comma_list, extend, switch


@dataclass
class LedgerSettings:
    fields: list[str] = field(default_factory=list)
    list_fields: bool = False
    header: bool = True
    # "ending" if the delimiter follows every field, "between" if it only separates them.
    parsable: str = ""
    delimiter: str = "|"
    unit: str = ""
    convert: bool = True


LEDGER = [
    Option("-o --format --fields=FIELDS", "The columns, as in JobID%20,MaxRSS", extend("fields", comma_list)),
    Option("-e --helpformat", "List the fields", switch("list_fields")),
    Option("-n --noheader", "Print no header", switch("header", False)),
    Option("-p --parsable", "End each field with |, and cut none", switch("parsable", "ending")),
    Option("-P --parsable2", "Separate the fields with |, and cut none", switch("parsable", "between")),
    Option("--noconvert", "Show requests in megabytes and use in bytes", switch("convert", False)),
]
