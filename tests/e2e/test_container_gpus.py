"""A container's GPUs, with the stand-in driver. /dev/null and /dev/zero play their device nodes."""

import pytest
import yaml

from tests.support.cluster import STOKER, wait_until
from tests.support.containers import ONE_NODE, image_option, shell
from tests.support.nvml import StandInDriver, StandInGpu

LOOK = 'echo "[$CUDA_VISIBLE_DEVICES] [$SLURM_JOB_GPUS]" $(ls /dev | grep nvidia)'


@pytest.fixture
def driver(tmp_path):
    return StandInDriver(tmp_path, [StandInGpu(minor=0), StandInGpu("NVIDIA H100", minor=1)])


@pytest.fixture
def described(make_cluster, driver, tmp_path):
    """A cluster whose GPUs have a CDI spec, in the form that nvidia-ctk writes."""

    def device(name, minor):
        return {
            "name": name,
            "containerEdits": {"deviceNodes": [{"path": f"/dev/nvidia{minor}", "hostPath": "/dev/null"}]},
        }

    # Like nvidia-ctk's, it finds the container's root in the bundle that its input names.
    find_root = """bundle=$(sed 's/.*"bundle":"\\([^"]*\\)".*/\\1/'); root=$(dirname "$bundle")/root"""
    hook = {
        "hookName": "createContainer",
        "path": "/bin/sh",
        "args": ["sh", "-c", f'{find_root}; touch "$root/hooked"'],
    }
    library = {"hostPath": str(tmp_path / "libnvidia-ml.so.1"), "containerPath": "/usr/lib/libnvidia-ml.so.1"}
    common = {
        "env": ["NVIDIA_VISIBLE_DEVICES=void"],
        "deviceNodes": [{"path": "/dev/nvidiactl", "hostPath": "/dev/zero"}],
        "mounts": [library | {"options": ["ro", "nosuid", "nodev", "bind"]}],
        "hooks": [hook],
    }
    devices = [device("0", 0), device(driver.gpus[1].uuid, 1)]
    spec = {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices, "containerEdits": common}
    (tmp_path / "nvidia.yaml").write_text(yaml.safe_dump(spec))
    (tmp_path / "broken.json").write_text("{")
    return make_cluster(config=ONE_NODE.format("enforce = false"), env=driver.env | {"STOKER_CDI_PATH": str(tmp_path)})


def test_a_cdi_spec_gives_a_job_its_own_gpu_for_as_long_as_it_holds_it(described, images):
    cluster, image = described, image_option(images.folder)
    rest = "echo $NVIDIA_VISIBLE_DEVICES; ls /hooked /usr/lib/libnvidia-ml.so.1; head -c1 /dev/nvidiactl | wc -c"
    job = cluster.submit(image, "--gpus=h100:1", "--retain=1h", "--wrap", f"{LOOK}; {rest}")
    assert cluster.finish(job) == "COMPLETED"
    seen = ["[0] [1] nvidia1 nvidiactl", "void", "/hooked", "/usr/lib/libnvidia-ml.so.1", "1"]
    assert cluster.log(job).splitlines() == seen
    assert shell(cluster, job, LOOK) == "[] []"

    keeper = cluster.submit(image, "--gpus=h100:1", "--retain=1h", "--retain-allocation", "--wrap", "true")
    cluster.finish(keeper)
    assert shell(cluster, keeper, LOOK) == "[0] [1] nvidia1 nvidiactl"

    borrower = cluster.start(STOKER, "shell", job, "--gpus=1", "--", "sh", "-c", f"{LOOK}; sleep 600")
    assert borrower.stdout.readline() == "[0] [0] nvidia0 nvidiactl\n"
    assert shell(cluster, job, LOOK) == "[] []"
    cluster.run("scancel", cluster.out("squeue", "-h", "-t", "running", "-o", "%i"))
    wait_until(lambda: borrower.poll() is not None, "the shell to end with the allocation")


def test_without_a_spec_the_drivers_libraries_are_found(make_cluster, driver, tmp_path, images):
    for name in ("libcuda.so.580.95.05", "libcudart.so.12"):
        (tmp_path / name).write_text(name)
    (tmp_path / "libcuda.so.1").symlink_to("libcuda.so.580.95.05")
    cluster = make_cluster(config=ONE_NODE.format(""), env=driver.env | {"STOKER_CDI_PATH": str(tmp_path)})
    srun = ["srun", image_option(images.folder)]
    look = 'cd "$LD_LIBRARY_PATH" && echo * $(cat libcuda.so.1)'
    found = cluster.out(*srun, "--gpus=1", "sh", "-c", look, env={"LD_LIBRARY_PATH": None})
    assert found == "libcuda.so.1 libcuda.so.580.95.05 libnvidia-ml.so.1 libcuda.so.580.95.05"
    cluster.run(*srun, "test", "!", "-e", "/usr/local/nvidia")
