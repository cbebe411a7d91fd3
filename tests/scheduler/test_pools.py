"""Pools in the core, with a provider that does as the test says."""

import pytest

from stoker.config.model import GpuGroup, MachineConfig, PartitionConfig
from stoker.errors import StokerError, Untrusted
from stoker.pools import counts_of, warning_of
from stoker.trust.scope import Scope
from stoker_protos.controller_pb2 import NodeRevocation, NodeUpdate, PartitionUpdate
from stoker_protos.job_pb2 import Volume
from stoker_protos.pools_pb2 import PoolChange, PoolSpec
from stoker_protos.sharing_pb2 import AccountsChange, Qos
from stoker_scheduler.core import events, machine
from stoker_scheduler.core.pools import view
from stoker_scheduler.core.pools.events import (
    CallsLost,
    CreateMachine,
    DeleteMachine,
    ListMachines,
    PoolCreated,
    PoolDeleted,
    PoolResized,
    ProviderAnswered,
    ProviderCall,
)
from stoker_scheduler.core.sharing.changes import AccountsChanged
from stoker_scheduler.rpc import auditing
from tests.scheduler.simulation import ADA, ADMIN, Simulation

SMALL = MachineConfig("small", cpus=4, memory_mb=8000)
WITH_GPUS = MachineConfig("big", cpus=4, memory_mb=8000, gpus=GpuGroup("h100", 2))


class Cloud(Simulation):
    """Calls of the kinds in `answers` succeed at once. The others wait in `calls`."""

    def __init__(self, config=None, **spec):
        self.calls, self.machines, self.notices = [], {}, {}
        self.answers = {CreateMachine, DeleteMachine, ListMachines}
        super().__init__(**{"machines": (SMALL, WITH_GPUS)} | (config or {}))
        self.create(**spec)

    def create(self, **spec):
        usual = {"name": "burst", "machine": "small", "max_nodes": 4, "idle_seconds": 60, "start_seconds": 300}
        self.apply(PoolCreated(PoolSpec(provider="cloud", **usual | spec)))

    def settle(self):
        effects = self.cluster.outcome.effects
        super().settle()
        self.calls += [effect for effect in effects if isinstance(effect, ProviderCall)]
        while call := next((call for call in self.calls if type(call) in self.answers), None):
            self.answer(call)

    def answer(self, call, failure=""):
        self.calls.remove(call)
        if isinstance(call, CreateMachine) and not failure:
            self.machines[call.node] = call.serial
        elif isinstance(call, DeleteMachine) and not failure:
            self.machines.pop(call.node, None)
            self.active.pop(call.node, None)
        self.apply(ProviderAnswered(call, failure, {name: self.notices.get(name) for name in self.machines}))

    def boot(self):
        self.wait(1)
        for name, serial in list(self.machines.items()):
            if name not in self.cluster.nodes:
                self.apply(events.NodeJoined(Scope(name, serial=serial)))
                self.connect(name)
        self.wait(1)

    def connect(self, node, **more):
        super().connect(node, scope=Scope(node, serial=self.machines.get(node, 0)), **more)

    def grown_for(self, *jobs):
        for options in jobs:
            self.submit(f"-p burst {options}")
        self.wait(1)
        return len(self.machines)

    def resize(self, **changes):
        self.apply(PoolResized(PoolChange.Resize(name="burst", **changes)))

    def delete(self, **how):
        self.apply(PoolDeleted(ADMIN, PoolChange.Delete(name="burst", **how)))

    def shown(self, caller=ADMIN):
        return view.describe(self.cluster, "burst", caller, self.now).pools[0]

    def counts(self):
        return {state: count for state, count in counts_of(self.shown()).items() if count}


def running(sim, options=""):
    job = sim.submit(f"-p burst {options}")
    sim.boot()
    assert sim.state(job) == "RUNNING"
    return job


def test_a_pool_grows_for_a_job_and_returns_to_zero():
    sim = Cloud()
    job = sim.submit("-p burst -N2")
    sim.wait(1)
    assert (sim.state(job), sim.counts(), sim.shown().resizing) == ("PoolGrowing", {"preparing": 2}, True)
    assert "waits for pool burst to start machines" in sim.why(job).headline
    sim.boot()
    assert (list(sim.layout(job)), sim.counts(), sim.shown().resizing) == (
        ["burst-1", "burst-2"],
        {"running": 2},
        False,
    )
    assert sim.cluster.partitions["main"].nodes == ["n1", "n2"]

    serial = sim.machines["burst-1"]
    sim.answers.remove(DeleteMachine)
    sim.end_step(job)
    sim.wait(59)
    assert sim.counts() == {"idle": 2}
    sim.wait(2)
    assert (sim.counts(), list(sim.cluster.nodes)) == ({"leaving": 2}, ["n1", "n2"])
    with pytest.raises(Untrusted, match="revoked"):
        sim.connect("burst-1", incarnation=str(serial))
    sim.answers.add(DeleteMachine)
    sim.settle()
    assert (sim.counts(), sim.machines, sim.cluster.partitions["burst"].nodes) == ({}, {}, [])


@pytest.mark.parametrize(
    ("jobs", "machines"),
    [
        (["-c1"] * 5, 2),
        (["-n9"], 3),
        (["-N1-3"], 1),
        (["--mem=5000"] * 2, 2),
        (["-a 1-9 -c2"], 4),
        (["-a 1-9%3 -c2"], 2),
        (["-N3 --exclusive", "-N2 --exclusive"], 3),
        (["-N5", "-c4"], 1),
        (["-L solver -c4"] * 4, 2),
        (["-w burst-7"], 1),
        (["-H", "--begin=now+600", "-d afterok:1"], 0),
        (["-p main,burst -c4"] * 3, 1),
    ],
)
def test_it_grows_by_what_could_run(jobs, machines):
    sim = Cloud()
    assert sim.grown_for(*jobs) == machines
    sim.boot()
    assert sim.counts() == ({"running": machines} if machines else {})


def test_it_grows_only_as_far_as_limits_let_jobs_run():
    sim = Cloud()
    sim.apply(AccountsChanged(AccountsChange(save_qos=[Qos(name="normal", limits={"MaxJobsPerUser": 2})])))
    sim.submit()
    assert sim.grown_for(*["-c4"] * 3) == 1
    sim.boot()
    sim.wait(100)
    assert len(sim.machines) == 1 and sim.states(3, 4) == ["QOSMaxJobsPerUserLimit"] * 2
    assert sim.state(sim.submit("-p burst -N2")) == "QOSMaxJobsPerUserLimit"


def test_a_job_that_names_two_pools_makes_one_grow():
    sim = Cloud()
    sim.create(name="spare")
    assert sim.grown_for("-p burst,spare") == 1


def test_nodes_of_unknown_size_come_for_one_job_first():
    sim = Cloud(machine="")
    assert sim.grown_for(*["-c2"] * 6) == 1
    sim.boot()
    assert len(sim.machines) == 3
    with pytest.raises(StokerError, match="8 CPUs on one node"):
        sim.submit("-p burst -c8")


@pytest.mark.parametrize("personal", [False, True])
def test_at_size_zero_jobs_wait_unless_its_machines_could_never_serve(personal):
    sim = Cloud({"personal": personal}, machine="big", max_nodes=0)
    job = sim.submit("-p burst -N2 --gres=gpu:h100:2")
    for options, cause in (
        ("-c5", "5 CPUs"),
        ("--gres=gpu:3", "3 GPUs"),
        ("--gres=gpu:a100:1", "h100"),
        ("--mem=9G", "9G"),
    ):
        with pytest.raises(StokerError, match=f"not available.*{cause}"):
            sim.submit(f"-p burst {options}")
    sim.restart()
    assert (sim.state(job), sim.machines) == ("PoolSize", {})
    sim.resize(max_nodes=2)
    assert len(sim.machines) == 2


@pytest.mark.parametrize(
    "spec, caller, cause", [({}, ADMIN, "created without --trusted"), ({"owner": "bob"}, ADA, "jobs of bob only")]
)
def test_a_job_of_a_user_whom_the_pool_does_not_run_is_told_so(spec, caller, cause):
    with pytest.raises(StokerError, match=f"not available. Pool burst .*{cause}"):
        Cloud(**spec).submit("-p burst", caller=caller)


def test_a_job_that_names_no_partition_is_told_of_the_pool_if_there_are_no_other_nodes():
    sim = Cloud({"nodes": (), "partitions": (PartitionConfig("main", default=True),)})
    job = sim.submit()
    assert (sim.state(job), sim.machines) == ("ReqNodeNotAvail", {})
    assert sim.hints[0].endswith("as with --partition=burst.")


def test_a_node_that_lacks_what_its_type_has_is_unusable_and_replaced():
    sim = Cloud(machine="big", min_nodes=1)
    sim.boot()
    first = sim.machines["burst-1"]
    assert (sim.counts(), sim.shown().machines[0].reason) == ({"unusable": 1}, "Has 0 GPUs of the 2 declared")
    sim.wait(70)
    assert sim.machines["burst-1"] > first and "was unusable" in sim.shown().trouble


def test_a_window_that_was_asked_for_keeps_its_node_and_a_default_one_does_not():
    sim = Cloud()
    asked, failed = running(sim, "-c4 --retain=10m"), running(sim, "-c4")
    sim.end_step(asked)
    sim.end_step(failed, code=1)
    sim.wait(599)
    assert (list(sim.machines), sim.job(failed).retained_until) == (["burst-1"], 0)
    assert sim.shown().machines[0].reason == f"keeps the files of retained job {asked}"
    sim.wait(63)
    assert not sim.machines


def test_a_window_keeps_the_node_that_its_job_left_first():
    sim = Cloud(idle_seconds=0)
    job = running(sim, "-N2 --retain=10m")
    sim.disconnect("burst-2")
    sim.end_step(job)
    sim.wait(10)
    assert (sim.state(job), list(sim.machines)) == ("COMPLETING", ["burst-1", "burst-2"])


def test_even_the_shortest_job_begins_the_idle_time_again():
    sim = Cloud()
    sim.end_step(running(sim))
    sim.wait(50)
    sim.end_step(sim.submit("-p burst"))
    sim.wait(50)
    assert sim.counts() == {"idle": 1}


def test_a_node_too_many_finishes_its_job_and_takes_no_other():
    sim = Cloud(min_nodes=2, max_nodes=2)
    job = running(sim)
    sim.resize(min_nodes=0, max_nodes=0)
    other = sim.submit("-p burst")
    assert (sim.states(job, other), sim.counts()) == (["RUNNING", "PoolSize"], {"leaving": 1})
    sim.resize(max_nodes=1)
    assert sim.state(other) == "RUNNING"
    sim.resize(max_nodes=0)
    sim.cancel(f"{job},{other}")
    sim.wait(1)
    assert not sim.machines


def test_the_cap_stops_growth_and_new_jobs_until_the_next_month():
    sim = Cloud(min_nodes=2, hourly_price=3, spending_cap=6)
    job = running(sim)
    sim.wait(3600)
    other = sim.submit("-p burst")
    assert (sim.states(job, other), sim.counts()) == (["RUNNING", "PoolSpendingCap"], {"leaving": 1})
    sim.end_step(job)
    sim.wait(24 * 3600)
    sim.restart()
    assert (sim.machines, sim.shown().spent) == ({}, pytest.approx(6, abs=0.01))
    sim.now = 31 * 24 * 3600
    sim.settle()
    assert (len(sim.machines), sim.shown().spent) == (2, 0)


def test_failed_starts_back_off_and_try_other_names_first():
    sim = Cloud(node_names=["a", "b"], max_nodes=1)
    sim.answers.remove(CreateMachine)
    job, tries = sim.submit("-p burst"), []
    while len(tries) < 4:
        sim.now = machine.next_alarm(sim.cluster)
        sim.settle()
        for call in list(sim.calls):
            tries.append((call.node, sim.now))
            sim.answer(call, "no capacity")
    assert [(node, at - tries[0][1]) for node, at in tries] == [("a", 0), ("b", 5), ("a", 15), ("b", 35)]
    assert (sim.state(job), sim.shown().trouble) == ("PoolTrouble", "b did not start: no capacity")


def test_a_list_of_pools_warns_of_a_trouble_until_it_is_long_past():
    sim = Cloud()
    assert not warning_of(sim.shown())
    sim.answers.remove(ListMachines)
    sim.wait(30)
    sim.answer(sim.calls[-1], failure="no credentials")
    assert "no credentials" in warning_of(sim.shown())
    sim.answers.add(ListMachines)
    sim.wait(700)
    assert sim.shown().trouble and not warning_of(sim.shown())


def test_a_deletion_that_the_provider_holds_up_names_the_way_out():
    sim = Cloud()
    sim.answers.remove(ListMachines)
    sim.delete()
    sim.answer(sim.calls[-1], failure="no credentials")
    assert "--abandon" in sim.shown().hindrance


def test_a_machine_that_never_joins_is_given_up_and_its_invitation_is_void():
    sim = Cloud(min_nodes=1)
    serial = sim.machines["burst-1"]
    sim.wait(301)
    assert (sim.machines, sim.shown().trouble) == ({}, "no agent joined as burst-1 within 5 min")
    with pytest.raises(Untrusted):
        sim.apply(events.NodeJoined(Scope("burst-1", serial=serial)))


def test_a_provider_that_never_answers_is_reported_and_its_machines_stay_on_record():
    sim = Cloud()
    sim.answers.clear()
    sim.resize(min_nodes=1, max_nodes=1)
    sim.wait(100)
    assert "did not list" in sim.shown().trouble
    sim.wait(1000)
    assert sim.counts() == {"leaving": 1} and sim.state(sim.submit()) == "RUNNING"
    assert [type(call) for call in sim.calls if not isinstance(call, ListMachines)] == [
        CreateMachine,
        *[DeleteMachine] * 3,
    ]


def test_after_a_crash_a_start_that_was_cut_off_is_undone_and_made_again():
    sim = Cloud()
    sim.answers.remove(CreateMachine)
    sim.resize(min_nodes=1)
    sim.machines["burst-1"] = sim.calls.pop().serial
    sim.answers.add(CreateMachine)
    sim.restart()
    sim.apply(CallsLost())
    assert list(sim.machines) == ["burst-2"]


def test_the_list_finds_strays_and_losses_and_a_foreign_name_is_left_alone():
    sim = Cloud(min_nodes=1)
    sim.boot()
    del sim.machines["burst-1"]
    sim.disconnect("burst-1")
    sim.machines |= {"burst-9": 0, "n1": 0}
    sim.wait(11)
    assert sim.machines.keys() == {"burst-2", "n1"}
    assert "lists 'n1'" in sim.shown().trouble.replace('"', "'")


def test_a_notice_signals_the_job_and_requeues_it_in_time():
    sim = Cloud()
    job = running(sim, "--checkpoint-signal=USR1@600 -t 60")
    sim.notices["burst-1"] = 120
    sim.wait(10)
    assert "signalled" in [event.kind for event in sim.store.events(job)]
    assert (sim.state(job), sim.counts()) == ("RUNNING", {"leaving": 1})
    sim.wait(89)
    sim.notices.clear()
    assert (sim.job(job).attempt, sim.store.attempt(job, 0).reason) == (1, "NodeReclaimed")


def test_a_node_that_an_admin_deletes_takes_its_machine_along_and_a_drained_one_stays():
    sim = Cloud(min_nodes=2, max_nodes=2)
    sim.boot()
    before = dict(sim.machines)
    sim.apply(events.RevocationOrdered(ADMIN, NodeRevocation(nodes=["burst-1"], delete=True)))
    sim.set_node("burst-2", NodeUpdate.DRAIN)
    assert sim.state(sim.submit("-p burst -N2 --deadline=now+90 -t 1")) == "ReqNodeNotAvail, UnavailableNodes:burst-2"
    sim.wait(100)
    assert sim.machines["burst-1"] > before["burst-1"] and sim.machines["burst-2"] == before["burst-2"]


def test_deleting_a_pool_with_jobs_needs_confirmation():
    sim = Cloud()
    job, held, elsewhere = running(sim), sim.submit("-p burst -H"), sim.submit("-p main,burst -H")
    with pytest.raises(StokerError, match="has 1 running job and 1 waiting job"):
        sim.delete()
    sim.delete(confirmed=True)
    sim.wait(1)
    assert sim.states(job, held, elsewhere) == ["CANCELLED", "CANCELLED", "JobHeldUser"]
    assert not (sim.machines or sim.cluster.pools or sim.store.load().pools or "burst" in sim.cluster.partitions)


def test_a_pool_stays_until_its_machines_are_gone_unless_it_is_abandoned():
    sim = Cloud(min_nodes=1)
    sim.answers.clear()
    sim.delete()
    sim.wait(1000)
    assert sim.shown().deleting
    sim.delete(abandon=True)
    assert not sim.cluster.pools


def test_its_jobs_have_its_volumes_and_only_admins_see_its_secrets():
    sim = Cloud(volumes=[Volume(source="/data", target=b"/data")], options={"key": "k"}, setup_script=b"true")
    assert [volume.target for volume in sim.job(running(sim)).volumes] == [b"/data"]
    assert sim.shown().spec.options and not (sim.shown(ADA).spec.options or sim.shown(ADA).spec.setup_script)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"name": "main"}, "there is a partition main"),
        ({"name": "burst"}, "there is a pool burst"),
        ({"name": "../x"}, "cannot name a pool"),
        ({"min_nodes": 5}, "above the maximum"),
        ({"max_nodes": 1001}, "at most 1000"),
        ({"node_names": ["a"]}, "more than the 1"),
        ({"node_names": ["n1", "burst-3"], "max_nodes": 1}, "cannot be called burst-3,n1"),
        ({"machine": "smal"}, "did you mean small"),
        ({"spending_cap": 5}, "needs a price"),
        ({"hourly_price": float("nan")}, "must be a number"),
        ({"ssh_keys": ["ssh-ed25519 AAAAAAAAAAAAAAAAAAAA a\nb"]}, "SSH key"),
        ({"volumes": [Volume(source="nowhere", target=b"/data")]}, "no volume"),
    ],
)
def test_a_bad_pool_is_refused(spec, cause):
    sim = Cloud()
    with pytest.raises(StokerError, match=cause):
        sim.create(**{"name": "other"} | spec)
    assert list(sim.cluster.pools) == ["burst"]


def test_neither_scontrol_nor_the_configuration_can_take_its_partition():
    sim = Cloud()
    with pytest.raises(StokerError, match="is a pool"):
        sim.apply(events.PartitionUpdated(PartitionUpdate(name="burst", action=PartitionUpdate.DELETE)))
    sim.config = type(sim.config)(partitions=(PartitionConfig("burst"),))
    with pytest.raises(StokerError, match="name of a pool"):
        sim.restart()


def test_the_audit_log_gets_neither_the_values_of_options_nor_the_script():
    change = PoolChange(create=PoolSpec(name="burst", options={"KEY": "hidden"}, setup_script=b"hidden"))
    details = auditing.entry_for(ADMIN, "ipv4:127.0.0.1:1", "ChangePool", change).details
    assert "KEY" in details and "hidden" not in details and change.create.options["KEY"] == "hidden"
