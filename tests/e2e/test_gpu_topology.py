"""Wiring, MIG slices and shards, from the stand-in driver to a job's environment."""

import pynvml

from stoker_agent.inventory.mig import capabilities
from tests.support.cluster import wait_until
from tests.support.nvml import StandInDriver, StandInGpu

NODE = 'placeholders = true\nenforce = false\n[[nodes]]\nname = "n1"\ncpus = 4\n'
SHOW = ("printenv", "CUDA_VISIBLE_DEVICES")


def test_a_job_gets_linked_gpus_and_small_jobs_share_one(make_cluster, tmp_path):
    gpus = [StandInGpu(nvlinks=(3,)), StandInGpu(), StandInGpu(), StandInGpu(nvlinks=(0,))]
    gpus[1].ancestors, gpus[2].ancestors = {2: pynvml.NVML_TOPOLOGY_SINGLE}, {1: pynvml.NVML_TOPOLOGY_SINGLE}
    cluster = make_cluster(config=f"{NODE}shards_per_gpu = 4\n", env=StandInDriver(tmp_path, gpus).env)
    assert cluster.out("sinfo", "-h", "-o", "%G") == "gpu:a100:4,shard:16"
    assert cluster.out("srun", "--gres=gpu:2", *SHOW) == "0,3"

    script = "echo $CUDA_VISIBLE_DEVICES $SLURM_SHARDS_ON_NODE $(srun printenv CUDA_VISIBLE_DEVICES); sleep 600"
    jobs = [cluster.submit(f"--gres=shard:{count}", "--wrap", script) for count in (3, 1)]
    (gpu, three, in_step), (same, one, _) = (wait_until(lambda job=job: cluster.log(job)).split() for job in jobs)
    assert (same, in_step, three, one) == (gpu, gpu, "3", "1")
    assert "gres/shard=3" in cluster.out("sacct", "-nPX", "-j", jobs[0], "-o", "AllocTRES")
    assert cluster.out("sinfo", "-h", "-O", "GresUsed:60").strip().endswith(",shard:4")


def test_slices_are_types_and_cuda_is_given_uuids(make_cluster, tmp_path):
    sliced, whole = StandInGpu(slices={0: "3g.40gb", 2: "1g.10gb", 3: "1g.10gb"}), StandInGpu()
    cluster = make_cluster(config=NODE, env=StandInDriver(tmp_path, [sliced, whole]).env)
    assert cluster.out("sinfo", "-h", "-o", "%G") == "gpu:a100:1,gpu:3g.40gb:1,gpu:1g.10gb:2"
    assert cluster.out("srun", "--gres=gpu:1g.10gb:1", *SHOW) == sliced.slice_uuid(2)
    assert cluster.out("srun", "--gres=gpu:1", *SHOW) == whole.uuid


def test_a_slice_is_opened_by_the_capabilities_of_its_two_instances(tmp_path):
    table = tmp_path / "mig-minors"
    table.write_text(
        "config 1\ngpu1/gi2/access 156\ngpu1/gi2/ci0/access 157\ngpu1/gi2/ci1/access 158\ngpu11/gi2/access 9\n"
    )
    assert capabilities(1, 2, 1, table) == [156, 158]
    assert capabilities(1, 2, 1, tmp_path / "none") == []
