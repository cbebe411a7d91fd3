"""The parts of a node that its hooks, its launches and its services share."""

from dataclasses import dataclass, field

from stoker.layout import Layout
from stoker_agent.accounts import passwd_entry
from stoker_agent.cgroups import Cgroups
from stoker_agent.core.environment import NodeFacts
from stoker_agent.core.state import JobRecord
from stoker_agent.inventory import Machine
from stoker_agent.keeper.protocol import Account
from stoker_agent.keepers import Keepers
from stoker_agent.records import Records
from stoker_agent.sweeper import Sweeper
from stoker_protos.cluster_pb2 import Inventory


@dataclass
class Site:
    layout: Layout
    name: str
    machine: Machine
    # The latest.
    inventory: Inventory
    records: Records
    cgroups: Cgroups
    keepers: Keepers
    sweeper: Sweeper = field(default_factory=Sweeper)

    def facts(self, record: JobRecord, account: Account) -> NodeFacts:
        return NodeFacts(
            self.name,
            record.settings.cluster_name,
            self.layout,
            record.scratch,
            passwd_entry(account),
            record.gpus_confined,
            self.machine.topology,
        )
