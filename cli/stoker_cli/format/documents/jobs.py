"""Jobs and steps in JSON. The queue and the accounts name the same facts differently."""

from collections.abc import Sequence

from stoker.jobs import node_names
from stoker.text import decode
from stoker_cli.format.documents.values import Document, exit_code, limit, number, seconds, tres_list
from stoker_cli.format.jobs import JobView, StepView, is_uploading
from stoker_cli.format.resources import node_list, share_gres, tres_requests, tres_text
from stoker_protos.job_pb2 import Usage


def queued_job(view: JobView) -> Document:
    job, request = view.job, view.job.request
    stdin, stdout, stderr = view.streams(expand=False)
    expanded = view.streams(expand=True)
    return {
        "job_id": job.id,
        "name": view.name,
        "array_job_id": number(job.array.job_id),
        "array_task_id": number(view.task_id),
        "array_task_string": _waiting_tasks(view),
        "array_max_tasks": number(job.array.throttle),
        "user_name": job.user.name,
        "user_id": job.user.uid,
        "group_name": job.user.group,
        "group_id": job.user.gid,
        "account": request.account,
        "qos": view.qos,
        "wckey": request.wckey,
        "cluster": view.display.cluster,
        "partition": view.partition,
        "comment": view.comment,
        "system_comment": job.explanation,
        "command": decode(job.command),
        "submit_line": decode(job.submit_line),
        "allocating_node": job.submit_host,
        "batch_flag": view.is_batch,
        "container": view.container,
        "current_working_directory": view.directory,
        "standard_input": stdin,
        "standard_output": stdout,
        "standard_error": stderr,
        **dict(zip(("stdin_expanded", "stdout_expanded", "stderr_expanded"), expanded, strict=True)),
        "mail_type": list(request.mail_types),
        "mail_user": request.mail_user,
        **_standing(view),
        **_resources(view),
    }


def _standing(view: JobView) -> Document:
    job = view.job
    return {
        "job_state": list(dict.fromkeys([view.accounted_state, view.state])),
        "state_reason": view.reason,
        "state_description": job.explanation,
        "hold": bool(job.hold),
        "priority": number(job.priority),
        "nice": job.request.nice,
        "dependency": view.dependency,
        "requeue": view.may_requeue,
        "restart_cnt": job.attempt,
        "exit_code": exit_code(job.exit),
        "derived_exit_code": exit_code(job.derived_exit),
        "submit_time": number(job.submitted_at),
        "eligible_time": number(view.eligible),
        "accrue_time": number(view.eligible),
        "start_time": number(view.start),
        "end_time": number(view.end),
        "suspend_time": number(job.suspended_at),
        "deadline": number(job.request.deadline),
        "time_limit": limit(job.time_limit_minutes),
        "time_minimum": number(job.request.min_time_minutes),
    }


def _resources(view: JobView) -> Document:
    request, totals, tres = view.job.request, view.totals, tres_requests(view.job.request)
    return {
        "nodes": node_list(view.present_nodes),
        "batch_host": view.batch_host,
        "node_count": number(view.node_count),
        "max_nodes": number(request.max_nodes),
        "cpus": number(totals.cpus),
        "tasks": number(totals.tasks),
        "tasks_per_node": number(request.tasks_per_node),
        "cpus_per_task": number(request.cpus_per_task or 1),
        "minimum_cpus_per_node": number(view.min_cpus),
        "memory_per_cpu": number(view.memory_per_cpu_mb or None),
        "memory_per_node": number(None if view.memory_per_cpu_mb else view.min_memory_mb),
        "required_nodes": request.nodelist,
        "excluded_nodes": request.exclude,
        "features": request.constraint,
        "licenses": request.licenses,
        "resv_name": request.reservation,
        "shared": ["none"] if request.exclusive else [],
        "gres_detail": [share_gres(share) for share in view.shares if share.gpus],
        "tres_req_str": tres_text(view.wanted_tres.items(), view.display),
        "tres_alloc_str": tres_text(view.allocated_tres.items(), view.display),
        "tres_per_job": tres["TresPerJob"],
        "tres_per_node": tres["TresPerNode"],
        "tres_per_task": tres["TresPerTask"],
        "cpus_per_tres": tres["CpusPerTres"],
        "memory_per_tres": tres["MemPerTres"],
    }


def running_step(view: StepView) -> Document:
    return {
        "id": view.raw_label,
        "name": view.name,
        "array": {"job_id": view.job.array.job_id, "task_id": view.job.array.task_id},
        "user": view.job.user.name,
        "cluster": view.display.cluster,
        "partition": view.job.partition,
        "state": [view.state],
        "nodes": view.nodes,
        "number_cpus": view.totals.cpus,
        "number_tasks": view.totals.tasks,
        "start_time": number(view.step.started_at),
        "run_time": number(view.seconds),
        "time_limit": limit(view.step.request.time_limit_minutes),
        "tres": {"allocation": tres_text(view.allocated_tres.items(), view.display)},
    }


def accounted_job(view: JobView, steps: Sequence[StepView]) -> Document:
    job, request = view.job, view.job.request
    return {
        "job_id": job.id,
        "name": view.name,
        "array": {
            "job_id": job.array.job_id,
            "task_id": number(view.task_id),
            "task": _waiting_tasks(view),
            "limits": {"max": {"running": {"tasks": job.array.throttle}}},
        },
        "user": job.user.name,
        "group": job.user.group,
        "account": request.account,
        "qos": view.qos,
        "wckey": {"wckey": request.wckey, "flags": []},
        "cluster": view.display.cluster,
        "partition": view.partition,
        "reservation": {"name": request.reservation},
        "constraints": request.constraint,
        "licenses": request.licenses,
        "comment": {"administrator": "", "job": view.comment, "system": job.explanation},
        "submit_line": decode(job.submit_line),
        "working_directory": view.directory,
        "container": view.container,
        **dict(zip(("stdin", "stdout", "stderr"), view.streams(expand=False), strict=True)),
        **dict(zip(("stdin_expanded", "stdout_expanded", "stderr_expanded"), view.streams(expand=True), strict=True)),
        "state": {"current": [view.accounted_state], "reason": view.reason},
        "hold": bool(job.hold),
        "priority": number(job.priority),
        "restart_cnt": job.attempt,
        "kill_request_user": job.cancelled_by.name,
        "exit_code": exit_code(job.exit),
        "derived_exit_code": exit_code(job.derived_exit),
        "time": _job_times(view),
        "nodes": node_list(node_names(job)) or "None assigned",
        "allocation_nodes": len(view.shares),
        "required": {
            "CPUs": job.wanted.cpus,
            "memory_per_cpu": number(view.memory_per_cpu_mb or None),
            "memory_per_node": number(None if view.memory_per_cpu_mb else view.min_memory_mb),
        },
        "tres": {"allocated": tres_list(view.allocated_tres), "requested": tres_list(view.wanted_tres)},
        "steps": [_accounted_step(step) for step in steps],
    }


def _job_times(view: JobView) -> Document:
    job = view.job
    return {
        "submission": int(job.submitted_at),
        "eligible": int(view.eligible),
        "planned": number(view.waited_seconds),
        "start": int(job.started_at),
        "end": 0 if is_uploading(job) else int(job.ended_at),
        "elapsed": view.seconds,
        "suspended": int(job.suspended_seconds),
        "limit": limit(job.time_limit_minutes),
        "kept_gpu_seconds": view.kept_gpu_seconds,
        **_cpu_times(job.usage),
    }


def _accounted_step(view: StepView) -> Document:
    step = view.step
    # Slurm files what was used under "requested", and there it counts memory in bytes.
    peak = tres_list({"mem": step.usage.peak_memory_bytes}) if step.HasField("usage") else []
    return {
        "step": {"id": view.raw_label, "name": view.name},
        "state": [view.state],
        "kill_request_user": step.cancelled_by.name,
        "exit_code": exit_code(step.exit),
        "nodes": {"count": len(view.shares), "range": view.nodes, "list": [share.node for share in view.shares]},
        "tasks": {"count": view.totals.tasks},
        "task": {"distribution": view.distribution},
        "time": {
            "start": number(step.started_at),
            "end": number(step.ended_at),
            "elapsed": view.seconds,
            **_cpu_times(step.usage),
        },
        "tres": {"allocated": tres_list(view.allocated_tres), "requested": {"max": peak}},
    }


def _cpu_times(usage: Usage) -> Document:
    return {
        "user": seconds(usage.user_seconds),
        "system": seconds(usage.system_seconds),
        "total": seconds(usage.user_seconds + usage.system_seconds),
    }


def _waiting_tasks(view: JobView) -> str:
    """In full, where a table would cut it."""
    array = view.job.array
    return f"{array.tasks}%{array.throttle}".removesuffix("%0") if array.tasks and view.task_id is None else ""
