"""Where one machine keeps its part of a cluster. The launcher knows `bin/` and `run/` too."""

from dataclasses import dataclass
from pathlib import Path

SYSTEM_DIRECTORY = Path("/var/lib/stoker")
DIRECTORY_VARIABLE = "STOKER_DIR"


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def config(self) -> Path:
        return self.root / "stoker.toml"

    @property
    def env(self) -> Path:
        return self.root / "env"

    @property
    def login(self) -> Path:
        """The token, in the folder of a machine that has no agent; private."""
        return self.root / "login"

    @property
    def bin(self) -> Path:
        """The launcher, under the name of each Slurm command."""
        return self.root / "bin"

    @property
    def build(self) -> Path:
        """A symbolic link whose text names the code that the commands were installed from."""
        return self.bin / ".build"

    @property
    def run(self) -> Path:
        """Sockets, which every local user may reach."""
        return self.root / "run"

    @property
    def controller(self) -> Path:
        """The store and the cluster's keys; private."""
        return self.root / "controller"

    @property
    def store(self) -> Path:
        return self.controller / "store.db"

    @property
    def database(self) -> Path:
        """If it exists, the store is not the file above, but in the PostgreSQL database whose URI this holds."""
        return self.controller / "database"

    @property
    def controller_address(self) -> Path:
        """Where this machine reaches the controller that last started here."""
        return self.controller / "address"

    @property
    def controller_pid(self) -> Path:
        return self.root / "controller.pid"

    @property
    def controller_log(self) -> Path:
        return self.root / "controller.log"

    def node(self, name: str) -> Path:
        """An agent's state. Others may pass through it, to their jobs' scripts, but not list it."""
        return self.root / "nodes" / name

    def node_identity(self, name: str) -> Path:
        return self.node(name) / "identity"

    def agent_pid(self, name: str) -> Path:
        return self.root / f"agent-{name}.pid"

    def agent_log(self, name: str) -> Path:
        return self.root / f"agent-{name}.log"

    def door(self, name: str) -> Path:
        return self.run / f"door-{name}.sock"

    def user_run(self, uid: int) -> Path:
        """One user's own folder, for the socket of their command server."""
        return self.run / "users" / str(uid)

    def command_socket(self, uid: int) -> Path:
        """Its name carries the build, so that an old command server drains beside a new one."""
        return self.user_run(uid) / f"commands-{self.build.readlink()}.sock"
