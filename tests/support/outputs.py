"""What the controller has of a run, and wheels for runs to install."""

import asyncio
import zipfile

from stoker.artifacts.downloads import read_files, read_tree
from stoker.client import Cluster
from stoker_protos.runs_pb2 import RunQuery
from tests.support.cluster import STOKER


def record(cluster, job):
    query = RunQuery(job_ids=[int(job)], with_curves=True, with_packages=True)
    return _ask(cluster, lambda client: client.list_runs(query)).runs[0]


def curves(cluster, job):
    return {curve.name: dict(zip(curve.steps, curve.values, strict=True)) for curve in record(cluster, job).curves}


def stored(cluster, job):
    """The text of each file of the output folder, by name."""
    parts = record(cluster, job).results
    trees = [part.tree for part in parts if part.attempt == parts[-1].attempt]

    async def read(client):
        entries = [entry for tree in trees for entry in (await read_tree(client, tree, int(job))).entries]
        return await read_files(client, entries, int(job))

    return {name.decode(): data.decode(errors="replace") for name, data in _ask(cluster, read).items()}


def so_far(cluster, job, name):
    return cluster.run(STOKER, "logs", job, "--file", name, check=False).stdout


def write_wheel(folder, name, version):
    """A package whose `VERSION` says which it is."""
    folder.mkdir(exist_ok=True)
    about = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"VERSION = {version!r}\n")
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{about}/RECORD", "")


def _ask(cluster, question):
    async def ask():
        async with Cluster.at(cluster.layout) as client:
            return await question(client)

    return asyncio.run(ask())
