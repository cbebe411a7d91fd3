"""What --rendezvous tells a job's tasks of one another."""

import json

from stoker.environment import without_step_variables
from stoker_agent.core.rendezvous import for_script, for_task
from stoker_protos.job_pb2 import Endpoint, Job, JobRequest, Share, Step

JOB = Job(
    request=JobRequest(rendezvous=True),
    master_address="a",
    master_port=1,
    allocation=[Share(node="n1"), Share(node="n2")],
    workers=[Endpoint(node=node, address=at, port=port) for node, at in (("n1", "a"), ("n2", "b")) for port in (2, 3)],
)


def step(**ranks):
    return Step(layout=[Share(node=node, ranks=held) for node, held in ranks.items()])


def test_a_task_learns_its_place_and_its_peers():
    variables = for_task(JOB, step(n1=[0, 2], n2=[1, 3]), 1, 1, {})
    names = ("MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK")
    assert [variables[name] for name in names] == ["a", "1", "3", "4", "1", "2", "1"]
    assert json.loads(variables["TF_CONFIG"]) == {
        "cluster": {"worker": ["a:2", "b:2", "a:3", "b:3"]},
        "task": {"type": "worker", "index": 3},
    }
    assert without_step_variables(variables) == {}


def test_the_master_of_a_step_is_its_own_first_task():
    assert for_task(JOB, step(n2=[0]), 0, 0, {})["MASTER_ADDR"] == "b"


def test_there_is_no_tf_config_for_more_tasks_than_ports():
    assert "TF_CONFIG" not in for_task(JOB, step(n1=[0, 1, 2]), 0, 0, {})


def test_the_users_own_values_stay_and_other_jobs_get_none():
    assert "MASTER_PORT" not in for_task(JOB, step(n1=[0]), 0, 0, {"MASTER_PORT": "9"})
    assert for_script(JOB)["MASTER_PORT"] == "1"
    assert for_script(Job()) == for_task(Job(), step(n1=[0]), 0, 0, {}) == {}
