"""The last preparations of a step: its cgroup, its script, and the message that has the keeper start it."""

import logging
from collections.abc import Callable
from dataclasses import replace

from stoker.errors import StokerError
from stoker.jobs import BATCH_STEP
from stoker_agent.core import launches, steps, usage
from stoker_agent.core.containers import Venue
from stoker_agent.core.environment import NodeFacts
from stoker_agent.core.events import LaunchShell, LaunchStep
from stoker_agent.core.state import JobRecord, LocalStep
from stoker_agent.hooks.confinement import retained_limits, step_limits
from stoker_agent.keeper.protocol import Abort, Launch
from stoker_agent.runs.hook import adapt
from stoker_agent.site import Site
from stoker_protos.job_pb2 import Share

log = logging.getLogger(__name__)


def launch_step(site: Site, effect: LaunchStep) -> Exception | None:
    """Returns what has kept it from starting. The keeper has been told either way."""
    record, key, order, venue = effect.record, effect.step.key, effect.order, effect.venue

    def describe(facts: NodeFacts) -> Launch:
        if key.step_id != BATCH_STEP:
            return launches.for_step(key, record, facts, order.step, order.inheritance, venue)
        script = site.records.script(record.key)
        # A sandbox has had it written, since a container mounts it.
        if not venue.sandbox:
            site.records.write_for_owner(record, script, order.script)
        return launches.for_script(key, record, facts, str(script), venue)

    # The script has all that the job has.
    share = Share() if key.step_id == BATCH_STEP else steps.share_of(order.step, site.name)
    return _launch(site, record, effect.step, venue, share, steps.ranks_of(order.step, site.name), describe)


def launch_shell(site: Site, effect: LaunchShell) -> None:
    record, lender = effect.record, effect.lender

    def describe(facts: NodeFacts) -> Launch:
        if lender:
            facts = replace(facts, gpus_confined=lender.gpus_confined)
        elif record.end:
            site.cgroups.make_job(record.key, retained_limits(site, record))
        gpus = (lender or record).held_gpus(site.name)
        return launches.for_shell(effect.step.key, record, facts, effect.request, effect.venue, gpus)

    _launch(site, record, effect.step, effect.venue, Share(), [0], describe)


def _launch(
    site: Site,
    record: JobRecord,
    step: LocalStep,
    venue: Venue,
    share: Share,
    ranks: list[int],
    describe: Callable[[NodeFacts], Launch],
) -> Exception | None:
    assert record.account
    try:
        launch = describe(site.facts(record, record.account))
        if record.run:
            adapt(launch, step.key, record, venue, site.records)
        launch.cgroup_entrances = site.cgroups.make_step(step.cgroup, step_limits(site, record, share))
        launch.oom_counter, launch.note = site.cgroups.oom_counter(step.cgroup), usage.note_of(step)
    except Exception as error:
        # Whatever is wrong with one step must fail that step. It would come again to an agent that died of it.
        log.error("step %s cannot start: %s", step.key, error, exc_info=not isinstance(error, StokerError | OSError))
        cause = f"cannot set the tasks up on {site.name}: {error}"
        site.keepers.tell(step.keeper, Abort(str(step.key), ranks, step.streamed, cause))
        return error
    site.keepers.tell(step.keeper, launch)
    return None
