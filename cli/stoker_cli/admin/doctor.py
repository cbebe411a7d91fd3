"""`stoker doctor`."""

import asyncio
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated

import typer
from rich.text import Text

from stoker.errors import StokerError
from stoker.findings import Finding, Verdict
from stoker.layout import Layout
from stoker_cli.admin import folders
from stoker_cli.admin.listings import AsJson, print_json, print_table
from stoker_cli.doctor import cluster, connection, machine, training

_COLOURS = {Verdict.OK: "green", Verdict.LIMITED: "yellow", Verdict.FAULT: "red"}


def doctor(
    train: Annotated[bool, typer.Option("--train", help="Also run a small TensorFlow job on each GPU.")] = False,
    image: Annotated[str, typer.Option("--image", metavar="IMAGE", help="Train in this container image.")] = "",
    timeout: Annotated[
        int, typer.Option(metavar="SECONDS", min=1, max=3600, help="How long the driver, or the controller, may take.")
    ] = 10,
    directory: folders.ClusterOption = None,
    as_json: AsJson = False,
) -> None:
    """Check this machine and its way to the controller, and say how to fix what is wrong. Exits with 1 for a fault."""
    if image and not train:
        raise StokerError("--image needs --train")
    findings = asyncio.run(_examine(folders.named_or_current(directory), timeout, train, image))
    if as_json:
        print_json([asdict(finding) for finding in findings])
    else:
        print_table(("CHECK", "VERDICT", "DETAIL"), _rows(findings))
    raise typer.Exit(1 if any(finding.verdict is Verdict.FAULT for finding in findings) else 0)


async def _examine(layout: Layout, seconds: float, train: bool, image: str) -> list[Finding]:
    own, (controller, view) = await asyncio.gather(
        machine.as_an_agent(layout, seconds), cluster.examine(layout, seconds)
    )
    findings = [machine.launcher(), *own, connection.clock_of_machine()]
    if cluster.exists(layout):
        findings += [*connection.certificates(layout), *await connection.network(layout)]
    return [*findings, *controller, *(await training.on_each_gpu(layout, view, image) if train else ())]


def _rows(findings: list[Finding]) -> Iterator[tuple[str, Text, str]]:
    for finding in findings:
        yield finding.subject, Text(finding.verdict, _COLOURS[finding.verdict]), finding.detail
        if finding.fix:
            yield "", Text("fix", "dim"), finding.fix
