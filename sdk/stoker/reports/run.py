"""The report of one run."""

import base64
from collections.abc import Iterator, Sequence

from stoker import hostlist, outputs
from stoker.jobs import has_ended, node_names
from stoker.reports import parts
from stoker.reports.axes import duration, number
from stoker.reports.contents import LOG_BYTES, Code, Output
from stoker.reports.curves import in_order, metric_charts, run_name
from stoker.reports.excerpts import MOST_FILE_BYTES, reading_order, text_of, why_withheld, without_private_files
from stoker.reports.markup import Content, Html, markup, tag
from stoker.runs import flags_of
from stoker.text import counted, decode, legible
from stoker.units import format_bytes
from stoker_protos.artifacts_pb2 import Tree
from stoker_protos.job_pb2 import COMPLETED
from stoker_protos.runs_pb2 import MetricSummary, Run

_MOST_FIGURES = 6
_MOST_LISTED_FILES = 500


def run_report(run: Run, code: Code, output: Output) -> Html:
    job = run.job
    title = legible(job.request.name), " ", parts.state_badge(job)
    summaries = {metric.name: metric for metric in run.metrics}
    metrics = [summaries[name] for name in in_order(summaries)]
    flags = {name: parts.code(value) for name, value in flags_of(job.request).items()}
    return parts.document(
        f"Run {run_name(run)}",
        parts.heading(place_of(run, "Run"), title, parts.facts(facts_of(run))),
        tag("p", job.explanation, class_="notice") if job.explanation and job.state != COMPLETED else None,
        parts.figures(map(_figure, metrics)) if 0 < len(metrics) <= _MOST_FIGURES else None,
        parts.section("Curves", metric_charts([run])),
        parts.section("Metrics", _metric_table(metrics)) if len(metrics) > _MOST_FIGURES else None,
        parts.section("Flags", parts.facts(flags) if flags else parts.remark("None.")),
        code_section(run, code),
        output_section(run, output),
    )


def place_of(run: Run, kind: str) -> str:
    return " / ".join(filter(None, (run.workspace, run.experiment, f"{kind} {run.job.id}")))


def facts_of(run: Run) -> dict[str, Content]:
    job, request = run.job, run.job.request
    has_failed = has_ended(job) and (job.exit.code or job.exit.signal)
    return {
        "Owner": job.user.name,
        "Started" if job.started_at else "Submitted": parts.moment(job.started_at or job.submitted_at),
        "Ran for": duration(run.run_seconds) if job.started_at else "",
        "GPU-hours": number(run.gpu_seconds / 3600, 3) if run.gpu_seconds else "",
        "Machine": request.machine,
        "Nodes": hostlist.fold(node_names(job)),
        "Image": legible(request.container_image),
        "Attempts": str(job.attempt + 1) if job.attempt else "",
        "Exit": (f"signal {job.exit.signal}" if job.exit.signal else f"status {job.exit.code}") if has_failed else "",
        "Trial": f"{request.trial.number} of sweep {request.trial.sweep_id}" if request.HasField("trial") else "",
    }


def code_section(run: Run, code: Code) -> Html:
    script = text_of((code.script or b"")[:MOST_FILE_BYTES])
    packages = (package.partition("==")[::2] for package in run.packages)
    return parts.section(
        "Code",
        _snapshot(code.snapshot, code) if code.snapshot else parts.remark(code.remark),
        parts.fold("The batch script", "", parts.source(script), is_open=not code.snapshot) if script else None,
        parts.fold("Packages", str(len(run.packages)), parts.table(("Package", "Version"), packages))
        if run.packages
        else None,
    )


def output_section(run: Run, output: Output) -> Html:
    def log(path: bytes, text: str) -> Html:
        size = output.entries[path].size
        detail = f"the last {format_bytes(LOG_BYTES)} of " * (size > LOG_BYTES) + format_bytes(size)
        is_open = decode(path) == outputs.STDOUT or (decode(path) == outputs.STDERR and run.job.state != COMPLETED)
        return parts.fold(tag("code", legible(path)), detail, parts.log(text), is_open=is_open)

    def picture(path: bytes, kind: str, content: bytes) -> Html:
        address = f"data:{kind};base64,{base64.b64encode(content).decode()}"
        return tag("figure", tag("img", src=address, alt=legible(path)), tag("figcaption", legible(path)))

    pictures = [picture(path, *found) for path, found in output.pictures.items()]
    collect = parts.code(f"stoker collect {run.job.id}")
    files = [(entry, "") for entry in output.entries.values()]
    return parts.section(
        "Output",
        parts.remark(output.remark or ("None." if has_ended(run.job) else "None yet."))
        if output.remark or not files
        else None,
        tag("div", pictures, class_="pictures") if pictures else None,
        (log(path, text) for path, text in output.logs.items()),
        (_file_list("All files", files), parts.remark(collect, " downloads them.")) if files else None,
    )


def _figure(metric: MetricSummary) -> tuple[str, str, str]:
    extent = f"range {number(metric.min.value, 3)} to {number(metric.max.value, 3)}"
    is_varied = metric.min.value < metric.max.value
    return metric.name, number(metric.last.value, 4), f"at step {metric.last.step:,}" + f" · {extent}" * is_varied


def _metric_table(metrics: Sequence[MetricSummary]) -> Html:
    def cells(metric: MetricSummary) -> Iterator[Content]:
        yield from (metric.name, number(metric.last.value), f"{metric.last.step:,}")
        yield from (number(end.value) if metric.HasField("min") else parts.ABSENT for end in (metric.min, metric.max))

    rows = (list(cells(metric)) for metric in metrics)
    return parts.table(("Metric", "Last", "At step", "Lowest", "Highest"), rows, numeric=range(1, 5))


def _snapshot(snapshot: Tree, code: Code) -> Html:
    shown: list[Html] = []
    others: list[tuple[Tree.Entry, str]] = []
    command = (code.script or b"").rstrip().rpartition(b"\n")[2].split()
    for entry in sorted(snapshot.entries, key=lambda entry: (entry.path not in command, reading_order(entry))):
        if entry.path not in code.files:
            others.append((entry, why_withheld(entry)))
        elif (text := text_of(code.files[entry.path])) is None:
            others.append((entry, "binary"))
        else:
            name, size = tag("code", legible(entry.path)), format_bytes(entry.size)
            shown.append(parts.fold(name, size, parts.source(text), is_open=not shown and entry.path in command))
    return markup(_git(snapshot.git), shown, _file_list("Other files", others) if others else None)


def _git(git: Tree.Git) -> Content:
    if not git.commit:
        return parts.remark(git.remark) if git.remark else None
    state = "with changes" if git.diff or git.remark else "with no change to its files"
    changes = without_private_files(decode(git.diff[:MOST_FILE_BYTES]).replace("\r\n", "\n"))
    detail = "the start of " * (len(git.diff) > MOST_FILE_BYTES) + format_bytes(len(git.diff))
    return (
        tag("p", "Commit ", parts.code(git.commit), f" on {git.branch}" * bool(git.branch), f", {state}. ", git.remark),
        parts.fold("Changes since that commit", detail, parts.diff(changes), is_open=True) if git.diff else None,
    )


def _file_list(title: str, files: Sequence[tuple[Tree.Entry, str]]) -> Html:
    listed = files[:_MOST_LISTED_FILES]
    rows = (
        ((parts.code(legible(entry.path)), " ", tag("small", note)), format_bytes(entry.size)) for entry, note in listed
    )
    return parts.fold(
        title,
        f"{counted(len(files), 'file')}, {format_bytes(sum(entry.size for entry, _ in files))}",
        parts.table(("File", "Size"), rows, numeric=[1]),
        parts.remark(f"And {len(files) - len(listed):,} more.") if len(files) > len(listed) else None,
    )
