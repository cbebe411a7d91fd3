"""The controller's process, which `stoker controller` and `stoker up` start."""

import argparse
from pathlib import Path

from stoker.config.ports import load_config
from stoker.daemons import as_daemon
from stoker.layout import Layout
from stoker_scheduler import daemon


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m stoker_scheduler", description=__doc__)
    parser.add_argument("directory", type=Path)
    layout = Layout(parser.parse_args().directory.resolve())
    with as_daemon(layout.controller_pid, "the controller") as start_over:
        daemon.run(layout, load_config(layout), start_over)


if __name__ == "__main__":
    main()
