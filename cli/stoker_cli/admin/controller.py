"""`stoker controller`."""

import os

from stoker_cli.admin import folders
from stoker_cli.admin.processes import controller_command


def controller(directory: folders.ServiceDirectory = None) -> None:
    """Run the controller in the foreground, configured by DIR/stoker.toml."""
    layout = folders.service_layout(directory)
    folders.make_folder(layout)
    folders.install_user_files(layout)
    command = controller_command(layout)
    os.execv(command[0], command)
