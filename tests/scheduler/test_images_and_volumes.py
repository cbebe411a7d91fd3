import pytest

from stoker.config.model import PartitionConfig, VolumeConfig
from stoker.errors import StokerError
from stoker.images import placement_key
from stoker.jobs import attempt_of
from stoker_protos.cluster_pb2 import Inventory
from stoker_protos.job_pb2 import Pull
from stoker_protos.node_pb2 import Report
from tests.scheduler.simulation import BOB, Simulation

IMAGE = b"localhost:5000#lab/train:1"


def pulling(sim, job, *images):
    pulls = [Pull(image=image) for image in images]
    sim.report("n1", pulling=Report.Pulling(attempt=attempt_of(sim.job(job)), pulls=pulls))


@pytest.fixture
def stocked():
    return Simulation(
        volumes=(
            VolumeConfig("datasets", "s3://datasets", read_only=True, credentials_file="/etc/stoker/rclone.conf"),
            VolumeConfig("private", "/srv/private", users=("ada",)),
        ),
        partitions=(PartitionConfig("main", default=True, volumes=("datasets:/data", "/srv/scratch:/scratch")),),
    )


def test_a_node_that_has_the_image_is_preferred_but_not_waited_for(sim):
    sim.report("n2", inventory=Inventory(cpus=4, memory_mb=8000, images=[placement_key(IMAGE, b"/work")]))
    jobs = [sim.submit(f"-c4 --container-image='{IMAGE.decode()}'") for _ in range(2)]
    assert [list(sim.layout(job)) for job in jobs] == [["n2"], ["n1"]]


def test_a_pull_does_not_count_against_the_time_limit(sim):
    job = sim.submit("-t 1")
    pulling(sim, job, IMAGE)
    sim.wait(500)
    assert [pull.node for pull in sim.job(job).pulls] == ["n1"]
    pulling(sim, job)
    sim.wait(59)
    assert sim.state(job) == "RUNNING"
    sim.wait(1)
    assert sim.state(job) == "TIMEOUT"


def test_an_endless_pull_buys_no_more_than_the_pull_timeout(sim):
    job = sim.submit("-t 1")
    pulling(sim, job, IMAGE)
    sim.wait(3660)
    assert sim.state(job) == "TIMEOUT"


def test_a_job_gets_its_partitions_volumes_and_its_own_over_them(stocked):
    job = stocked.job(stocked.submit("--volume=private:/scratch"))
    assert [(v.uri, v.target, v.read_only) for v in job.volumes] == [
        ("s3://datasets", b"/data", True),
        ("/srv/private", b"/scratch", False),
    ]
    assert b"rclone.conf" not in job.SerializeToString()
    ((_, order),) = stocked.sent("start_job")
    assert [volume.credentials_file for volume in order.volumes] == ["/etc/stoker/rclone.conf", ""]


@pytest.mark.parametrize(("source", "says"), [("dataset", "did you mean datasets"), ("private", "for other users")])
def test_a_volume_must_exist_and_be_open_to_the_user(stocked, source, says):
    with pytest.raises(StokerError, match=says):
        stocked.submit(f"--volume={source}:/mnt", BOB)


def test_a_failed_upload_fails_the_job_before_anything_depends_on_its_success(sim):
    job = sim.submit("--volume=s3://results:/out")
    dependent = sim.submit(f"-d afterok:{job}")
    sim.nodes_answer = False
    sim.end_step(job)
    sim.report("n1", job_gone=Report.JobGone(attempt=attempt_of(sim.job(job)), failure="the bucket refused 1 file"))
    assert sim.states(job, dependent) == ["FAILED", "DependencyNeverSatisfied"]
    assert sim.job(job).explanation == "On n1: the bucket refused 1 file"


def test_a_job_whose_node_is_lost_during_its_upload_has_not_completed(sim):
    job = sim.submit("--volume=s3://results:/out")
    sim.nodes_answer = False
    sim.end_step(job)
    sim.disconnect("n1")
    sim.wait(300)
    assert (sim.state(job), sim.job(job).reason) == ("FAILED", "VolumeUploadFailure")
