"""The limits that an association or a QOS can have, under Slurm's names.

A limit is stored under its name, or for a trackable resource (TRES) as in "GrpTRES:gres/gpu".
"""

ROOT = "root"
DEFAULT_QOS = "normal"
TRES = ("cpu", "mem", "node", "gres/gpu")
DENY_ON_LIMIT, NO_DECAY = "DenyOnLimit", "NoDecay"
QOS_FLAGS = (DENY_ON_LIMIT, NO_DECAY)
PREEMPT_MODES = ("requeue", "cancel", "off")

_OF_BOTH = (
    *("GrpJobs", "GrpSubmitJobs", "GrpTRES", "GrpTRESMins", "GrpTRESRunMins", "GrpWall"),
    *("MaxTRES", "MaxTRESPerNode", "MaxTRESMins"),
)
ASSOCIATION_LIMITS = (*_OF_BOTH, "MaxJobs", "MaxSubmitJobs", "MaxWall")
QOS_LIMITS = (
    *_OF_BOTH,
    *("MaxTRESPerUser", "MaxJobsPerUser", "MaxSubmitJobsPerUser"),
    *("MaxTRESPerAccount", "MaxJobsPerAccount", "MaxSubmitJobsPerAccount", "MaxWall", "MinTRES"),
)


def is_limit(key: str, names: tuple[str, ...]) -> bool:
    name, _, tres = key.partition(":")
    return name in names and (tres in TRES if "TRES" in name else key == name)
