import pytest

from stoker.config import toml
from stoker.config.model import SharingConfig
from stoker.config.slurm.convert import convert
from stoker.config.writer import render
from stoker.errors import StokerError


def converted(tmp_path, text):
    (path := tmp_path / "slurm.conf").write_text(f"NodeName=n1 CPUs=4\n{text}\n")
    return convert(path)


def test_slurms_settings_are_carried_over(tmp_path):
    conversion = converted(
        tmp_path,
        """PriorityType=priority/multifactor
        PriorityWeightFairshare=500
        PriorityWeightTRES=CPU=5,GRES/gpu=30
        PriorityDecayHalfLife=14-0
        PreemptType=preempt/partition_prio
        PreemptMode=CANCEL
        AccountingStorageEnforce=limits,qos
        PartitionName=low Nodes=ALL PreemptMode=SUSPEND,GANG GraceTime=60 TRESBillingWeights="CPU=0.5,GRES/gpu=8"
        """,
    )
    assert conversion.config.sharing == SharingConfig(
        multifactor=True,
        age_weight=0,
        fair_share_weight=500,
        qos_weight=0,
        gpus_weight=30,
        half_life_seconds=14 * 24 * 3600,
        require_association=True,
        preempt="partition",
        preempt_mode="cancel",
    )
    (low,) = conversion.config.partitions
    assert (low.preempt_mode, low.grace_seconds, low.cpu_weight, low.gpu_weight) == ("off", 60, 0.5, 8)
    assert [line.split(": ")[1].partition("=")[0] for line in conversion.omissions] == [
        "PriorityWeightTRES",
        "PreemptMode",
    ]


@pytest.mark.parametrize(
    "line", ["PreemptType=preempt/luck", "PriorityWeightTRES=GRES/gpu=inf", "PriorityWeightAge=-1"]
)
def test_a_bad_setting_is_refused_with_its_line(tmp_path, line):
    with pytest.raises(StokerError, match=r"slurm\.conf:2"):
        converted(tmp_path, line)


def test_prices_are_written_as_they_are_read():
    config = toml.parse('[prices]\ncurrency = "EUR"\ngpu_hour = 2\ngpu_types = { A100 = 1.5, "1g.10gb" = 0.3 }')
    assert dict(config.prices.gpu_types) == {"a100": 1.5, "1g.10gb": 0.3}
    assert toml.parse(render(config)) == config


@pytest.mark.parametrize("line", ["gpu_hour = -1", "gpu_hour = nan", 'gpu_hour = "2"', "gpu_types = 3"])
def test_a_bad_price_is_refused(line):
    with pytest.raises(StokerError, match="give a number"):
        toml.parse(f"[prices]\n{line}")
