"""`python -m stoker_agent.images.worker ORDER NEWS` fetches one image for one user.

It runs as the agent's user and only directs: credentials, archives and layers are opened by
children that have become someone else.
"""

import errno
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from stoker.errors import StokerError
from stoker.images import LocalImage, RegistryImage, parse_image
from stoker.text import encode
from stoker_agent.images import downloads, tools, unpacking
from stoker_agent.images.credentials import Login, find_login
from stoker_agent.images.orders import DOWNLOADING, UNPACKING, Image, News, Order, save
from stoker_agent.images.registry import Registry
from stoker_agent.keeper.stamps import stamp

Tell = Callable[[News], None]


def main(order_path: Path, news_path: Path) -> int:
    """A full disk is told by the exit status, as there may be no room to say so."""
    tell = partial(save, news_path)
    try:
        order = Order.load(order_path)
        match parse_image(encode(order.image), encode(order.directory)):
            case RegistryImage() as image:
                tell(_pull(order, image, tell))
            case LocalImage() as image:
                tell(_unpack(order, order.version, partial(_read_local, image, order.version), tell))
    except (StokerError, OSError) as error:
        cause = tools.explained(error) if isinstance(error, OSError) else error
        if isinstance(cause, tools.DiskFull):
            return errno.ENOSPC
        tell(News(failure=str(cause)))
    return 0


def _pull(order: Order, image: RegistryImage, tell: Tell) -> News:
    login = tools.as_user(order.account, partial(find_login, image, order.environment, order.account.home))
    registry = Registry(image, login and Login(**login), order.account.uid)
    manifest = registry.resolve()
    if manifest.digest in order.known:
        return News(version=manifest.digest)
    # Better to learn now that it is missing than after the download.
    tools.find("umoci")
    total = sum(manifest.layers.values())

    def on_progress(arrived: int) -> None:
        tell(News(DOWNLOADING, min(arrived, total), total))

    with downloads.downloaded(Path(order.downloads), image.origin, registry, manifest, on_progress) as layout:
        return _unpack(order, manifest.digest, partial(unpacking.from_layout, Path()), tell, within=layout)


def _read_local(image: LocalImage, version: str, destination: Path) -> Image:
    unpacked = unpacking.from_local(image, destination)
    if unpacked.root != image.path and stamp(image.path) != version:
        raise StokerError("it changed while it was being read; try again once it is complete")
    return unpacked


def _unpack(order: Order, version: str, unpack: Callable[[Path], Image], tell: Tell, within: Path = Path("/")) -> News:
    destination = Path(order.destination)

    def work() -> tuple[Image, int]:
        destination.mkdir(mode=0o700)
        image = unpack(destination)
        disk_bytes = unpacking.settle(destination)
        if disk_bytes:
            tools.sync(destination)
        return image, disk_bytes

    tell(News(UNPACKING))
    fields, disk_bytes = tools.as_user(order.account, work, within)
    return News(UNPACKING, version=version, image=Image(**fields), disk_bytes=disk_bytes)


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
