"""Slurm's settings for priority, preemption and the enforcing of accounts."""

from dataclasses import replace
from typing import Any

from stoker.config import keys, values
from stoker.config.model import SharingConfig
from stoker.config.slurm import entries
from stoker.config.slurm.entries import Entry, Omissions, Translations
from stoker.config.slurm.syntax import Setting
from stoker.errors import StokerError
from stoker.quotas import PREEMPT_MODES
from stoker.units import parse_count

_SHARING: Translations = {
    "PriorityType": ("multifactor", lambda plugin: "multifactor" in plugin.lower()),
    "PriorityWeightAge": ("age_weight", parse_count),
    "PriorityWeightFairshare": ("fair_share_weight", parse_count),
    "PriorityWeightQOS": ("qos_weight", parse_count),
    "PriorityWeightJobSize": ("size_weight", parse_count),
    "PriorityFavorSmall": ("favor_small", entries.yes_or_no),
    "PriorityMaxAge": ("max_age", entries.time_limit),
    "PriorityDecayHalfLife": ("half_life", entries.time_limit),
    "PreemptExemptTime": ("preempt_exempt", lambda text: "0" if text == "-1" else entries.time_limit(text)),
}
_PREEMPT_TYPES = {"qos": "qos", "partition_prio": "partition", "none": "off"}
# The values that ask for what Stoker does, and what to say of the others.
FIXED = {
    "PriorityFlags": ("(fair_tree)?", "fair share is by Fair Tree, and a job ages while it could run"),
    "PriorityCalcPeriod": ("", "not needed; priorities are worked out when they are used"),
    "PriorityUsageResetPeriod": ("none", "usage fades; `sacctmgr modify account root set RawUsage=0` resets it"),
    "PriorityWeightPartition": ("0", "partitions are ordered by PriorityTier alone"),
    "PriorityWeightAssoc": ("0", "an association has a share, and no priority"),
}


def convert_sharing(entry: Entry, omissions: Omissions) -> SharingConfig:
    fields = entry.translate(_SHARING, keys.SHARING)
    if tres := entry.take("PriorityWeightTRES"):
        fields["gpus_weight"] = int(_weights(tres, ("gres/gpu",), omissions).get("gres/gpu", 0))
    config = SharingConfig()
    if fields.get("multifactor") or any(name.endswith("_weight") for name in fields):
        # In Slurm a weight that is not given is 0.
        config = SharingConfig(multifactor=True, age_weight=0, fair_share_weight=0, qos_weight=0)
    if kind := entry.take("PreemptType"):
        fields["preempt"] = _PREEMPT_TYPES.get(kind.value.lower().removeprefix("preempt/"))
        if not fields["preempt"]:
            raise kind.refusal("give preempt/qos, preempt/partition_prio or preempt/none")
    if enforce := entry.take("AccountingStorageEnforce"):
        asked = set(enforce.value.lower().split(",")) - {"0", "none", "no"}
        fields["require_association"] = bool(asked - {"nojobs", "nosteps"})
        if asked.isdisjoint({"limits", "safe", "all"}) or not asked.isdisjoint({"wckeys", "nojobs", "nosteps"}):
            omissions.add(enforce, "limits and QOS are always enforced, wckeys never, and every job is recorded")
    return replace(config, **fields, **_mode(entry, omissions))


def partition_fields(entry: Entry, omissions: Omissions) -> dict[str, Any]:
    fields = entry.translate({"GraceTime": ("grace_time", entries.seconds)}, keys.PARTITION) | _mode(entry, omissions)
    if billing := entry.take("TRESBillingWeights"):
        weights = _weights(billing, ("cpu", "gres/gpu"), omissions)
        fields |= {"cpu_weight": weights.get("cpu", 0), "gpu_weight": weights.get("gres/gpu", 0)}
    return fields


def _mode(entry: Entry, omissions: Omissions) -> dict[str, Any]:
    if not (setting := entry.take("PreemptMode")):
        return {}
    asked = setting.value.lower().split(",")
    mode = next((mode for mode in asked if mode in PREEMPT_MODES), "off")
    if asked != [mode]:
        omissions.add(setting, f"a suspended job would keep its GPUs, so the mode is {mode}")
    return {"preempt_mode": mode}


def _weights(setting: Setting, known: tuple[str, ...], omissions: Omissions) -> dict[str, float]:
    weights = {name: text for name, _, text in (item.partition("=") for item in setting.value.lower().split(","))}
    if not weights.keys() <= set(known):
        omissions.add(setting, f"only {' and '.join(known)} can have a weight here")
    try:
        return {name: values.AMOUNT.read(float(weights[name])) for name in known if name in weights}
    except (ValueError, StokerError):
        raise setting.refusal("give weights from 0 to 1000000000, as in CPU=1,GRES/gpu=16") from None
