"""The providers, by name."""

from stoker.errors import StokerError
from stoker.pools import LOCAL
from stoker.spelling import quoted
from stoker_protos.pools_pb2 import PoolSpec
from stoker_scheduler.providers.command import CommandProvider
from stoker_scheduler.providers.interface import Provider, Site
from stoker_scheduler.providers.local import LocalProvider
from stoker_scheduler.providers.ssh import SshProvider

_KINDS: dict[str, type[Provider]] = {LOCAL: LocalProvider, "ssh": SshProvider, "command": CommandProvider}


def open_provider(site: Site, spec: PoolSpec) -> Provider:
    if spec.provider not in _KINDS:
        raise StokerError(f"there is no provider {quoted(spec.provider)}; there are: {', '.join(_KINDS)}")
    return _KINDS[spec.provider](spec, site)
