"""From the volumes that a job and its partition name to what its nodes mount."""

from collections.abc import Iterable, Sequence

from stoker.config.model import VolumeConfig
from stoker.errors import NotPermitted, StokerError
from stoker.spelling import nearest, quoted
from stoker.text import legible
from stoker.volumes import check_uri, is_name
from stoker_protos.cluster_pb2 import NamedVolume
from stoker_protos.job_pb2 import Job, Volume
from stoker_scheduler.core.cluster import Cluster

MAX_VOLUMES = 32


def check(cluster: Cluster, job: Job) -> None:
    check_list(cluster, job.request.volumes, job.user.name)


def check_list(cluster: Cluster, asked: Sequence[Volume], user: str = "") -> None:
    """Without a user they are a partition's, and may be any of the configuration's."""
    if len(asked) > MAX_VOLUMES:
        raise StokerError(f"a job may have at most {MAX_VOLUMES} volumes")
    named = _by_name(cluster)
    targets = set()
    for volume in asked:
        if not volume.target.startswith(b"/") or volume.target in targets:
            raise StokerError(f"each volume needs an absolute path of its own, not {quoted(legible(volume.target))}")
        targets.add(volume.target)
        if not is_name(volume.source):
            check_uri(volume.source)
        elif volume.source not in named:
            choices = [each.name for each in open_to(cluster, user)]
            close = nearest(volume.source, choices)
            advice = f"did you mean {close}?" if close else f"give a URI, or one of: {', '.join(choices) or 'none'}"
            raise StokerError(f"there is no volume {quoted(volume.source)}; {advice}")
        elif user and not _is_open(named[volume.source], user):
            raise NotPermitted(f"Access/permission denied: volume {volume.source} is for other users")


def resolve(cluster: Cluster, job: Job) -> None:
    """Fill in `job.volumes`. At a path that both name, the job's own volume beats its partition's."""
    partition = cluster.partitions.get(job.partition)
    of_partition = partition.volumes if partition else ()
    if not (of_partition or job.request.volumes or job.volumes):
        return
    wanted = {volume.target: volume for volume in (*of_partition, *job.request.volumes)}
    named = _by_name(cluster)
    del job.volumes[:]
    for volume in wanted.values():
        config = named.get(volume.source)
        uri, read_only = (config.uri, config.read_only) if config else (volume.source, False)
        job.volumes.append(
            Volume(source=volume.source, target=volume.target, uri=uri, read_only=read_only or volume.read_only)
        )


def open_to(cluster: Cluster, user: str) -> list[NamedVolume]:
    return _messages(config for config in cluster.config.volumes if _is_open(config, user))


def shown_to(cluster: Cluster, user: str, is_admin: bool) -> list[NamedVolume]:
    return _messages(cluster.config.volumes) if is_admin else open_to(cluster, user)


def named_by(cluster: Cluster, job: Job) -> list[NamedVolume]:
    if not job.volumes:
        return []
    sources = {volume.source for volume in job.volumes}
    return _messages(config for config in cluster.config.volumes if config.name in sources)


def _by_name(cluster: Cluster) -> dict[str, VolumeConfig]:
    return {config.name: config for config in cluster.config.volumes}


def _is_open(config: VolumeConfig, user: str) -> bool:
    return not config.users or user in config.users


def _messages(configs: Iterable[VolumeConfig]) -> list[NamedVolume]:
    return [NamedVolume(**vars(config)) for config in configs]
