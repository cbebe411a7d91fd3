"""A cgroup for each job and each step, on v2, v1 or hybrid hosts, or none where there is none to write to.

They nest under the node's home: `stoker-NODE-HASH/job-7.0/step-0`. They hold jobs to their limits
and measure memory. For ending processes they are only the second line, behind the shepherds.
"""

from stoker_agent.cgroups.devices import Device
from stoker_agent.cgroups.node import Cgroups, probe
from stoker_agent.cgroups.trees import ENFORCEABLE, Limits

__all__ = ["ENFORCEABLE", "Cgroups", "Device", "Limits", "probe"]
