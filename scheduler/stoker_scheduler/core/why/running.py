"""What there is to say of a job that has its nodes."""

from collections.abc import Sequence

from stoker import hostlist
from stoker.jobs import node_names, run_seconds, time_limit_at
from stoker.text import legible
from stoker.why import words
from stoker.why.words import sentence
from stoker_protos.job_pb2 import SUSPENDED, TIMEOUT, Job, Step
from stoker_protos.why_pb2 import Explanation
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.why import failures


def judge(cluster: Cluster, answer: Explanation, job: Job, steps: Sequence[Step]) -> None:
    now, names, limit = cluster.now, node_names(job), time_limit_at(job)
    answer.verdict = Explanation.RUNNING
    left = f", and has {words.length(limit - now)} left" if limit else ""
    answer.headline = f"It has run on {_listed(names)} for {words.length(run_seconds(job, now))}{left}."
    if job.state == SUSPENDED:
        answer.verdict = Explanation.SUSPENDED
        answer.headline = f"An admin suspended it {words.length(now - job.suspended_at)} ago; its clock stands still."
    elif job.HasField("hang"):
        answer.verdict, answer.headline = Explanation.HUNG, f"It seems to hang. {sentence(job.hang.description)}"
        answer.advice.add(text="See where each rank is now.", command=f"stoker stacks {words.label(job)}")
        answer.advice.add(text="End it.", command=f"scancel {words.label(job)}")
    elif job.pulls:
        answer.headline = f"It waits for the image {legible(job.pulls[0].image)}; its clock stands still."
    elif job.preparing_nodes:
        answer.headline = f"It is being set up on {_listed(job.preparing_nodes)}: the prolog, volumes and container."

    if silent := [name for name in names if not cluster.nodes[name].record.responding]:
        answer.evidence.append(f"Nothing is heard from {_listed(silent)}; the job is taken to run on for now.")
    if job.HasField("eviction"):
        grace = words.length((job.eviction.deadline or limit or now) - now)
        cause = "It has been warned of its time limit." if job.eviction.state == TIMEOUT else job.eviction.explanation
        answer.evidence.append(f"{cause} It has {grace} left to save its state.")
    if stuck := next((step for step in steps if step.running_nodes and step.HasField("failed_rank")), None):
        rank = f"Rank {stuck.failed_rank.rank} of step {stuck.id} {words.ending(stuck.failed_rank.exit)}"
        answer.evidence.extend([] if job.HasField("hang") else [f"{rank}, and the rest of the step still runs."])
    elif failed := failures.failed_steps(job, steps):
        step = failed[-1]
        fate = "and the rest of its step still runs" if step.running_nodes else "and the job has gone on"
        answer.evidence.append(sentence(f"{failures.what_happened(job, step)}, {fate}"))
        failures.show(answer, step)


def _listed(names: Sequence[str]) -> str:
    return words.shortened(hostlist.fold(names))
