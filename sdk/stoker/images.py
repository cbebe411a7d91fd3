"""What --container-image names: an image in a registry, or a file or folder on the node."""

import hashlib
import ipaddress
import posixpath
import re
from dataclasses import dataclass

from stoker.errors import StokerError
from stoker.spelling import quoted
from stoker.text import decode, encode

DOCKER_HUB = "docker.io"

_MAX_NAME_CHARACTERS = 255
_MAX_PATH_BYTES = 4095
_DOCKER_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")
_FILE_ENDINGS = (".sqsh", ".squashfs", ".sqfs", ".tar", ".tar.gz", ".tgz", ".sif")
_FORMS = "write [USER@][REGISTRY#]IMAGE[:TAG][@sha256:DIGEST], or a path that begins with / or ./"

# With "oci" the path must look like one, for oci:latest is an image on Docker Hub.
_TRANSPORT = re.compile(r"(?:oci-archive:|docker-archive:|oci:(?=[./]))(?P<path>[^:]*)(?::(?P<member>.*))?", re.DOTALL)
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_HOST = re.compile(r"(?P<host>[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?|\[[0-9a-f:]+\])(?::(?P<port>[0-9]{1,5}))?")
_COMPONENT = re.compile(r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*")
_TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
_LOGIN = re.compile(r"[\w.+$@-]+", re.ASCII)


@dataclass(frozen=True)
class RegistryImage:
    registry: str
    repository: str
    # Exactly one of these two is set.
    tag: str = ""
    digest: str = ""
    # Chooses among a user's credentials for the registry, and is no part of the name.
    login: str = ""

    @property
    def origin(self) -> str:
        return f"{self.registry}/{self.repository}"

    @property
    def name(self) -> str:
        return f"{self.origin}@{self.digest}" if self.digest else f"{self.origin}:{self.tag}"

    @property
    def on_loopback(self) -> bool:
        host = re.sub(r":[0-9]+$", "", self.registry).strip("[]")
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"


@dataclass(frozen=True)
class LocalImage:
    """A squashfs file, an OCI or Docker archive, an OCI layout or a root folder. Only the node can tell which."""

    path: str
    # Which image, of an archive or layout that holds several.
    member: str = ""

    @property
    def origin(self) -> str:
        return f"{self.path}:{self.member}" if self.member else self.path

    @property
    def name(self) -> str:
        return self.origin


def parse_image(image: bytes, directory: bytes = b"/") -> RegistryImage | LocalImage:
    """A relative path starts from `directory`. Every spelling of one image has the same `name`."""
    text = decode(image)
    if transport := _TRANSPORT.fullmatch(text):
        return _local(transport["path"], transport["member"] or "", decode(directory))
    if text.startswith((".", "/")) or (text.endswith(_FILE_ENDINGS) and not re.search("[:#]", text)):
        return _local(text, "", decode(directory))
    return _in_registry(text)


def placement_key(image: bytes, directory: bytes) -> str:
    """What a node lists for an image that it has ready. Empty for a name that is not valid."""
    try:
        return key_of_name(parse_image(image, directory).name)
    except StokerError:
        return ""


def key_of_name(name: str) -> str:
    return hashlib.sha256(encode(name)).hexdigest()[:16]


def canonical_registry(host: str) -> str:
    return DOCKER_HUB if host.lower() in _DOCKER_HUB_ALIASES else host.lower()


def _local(path: str, member: str, directory: str) -> LocalImage:
    if not path or "\0" in path + member or len(encode(path + member)) > _MAX_PATH_BYTES:
        raise StokerError(f"{quoted(path)} is not the path of an image")
    # ".." stays: after a symbolic link, only the file system knows where it leads.
    parts = [part for part in posixpath.join(directory, path).split("/") if part not in ("", ".")]
    return LocalImage("/" + "/".join(parts), member)


def _in_registry(text: str) -> RegistryImage:
    scheme, separator, rest = text.partition("://")
    if separator and scheme in ("dockerd", "podman"):
        raise StokerError(f"{scheme}:// images are not supported; push the image to a registry, or save it to a file")
    rest, digest = _split_digest(rest if separator else text)
    login, at, rest = rest.rpartition("@")
    if ":" in login:
        # The text is not repeated, since it would put the password in a log.
        raise StokerError("an image's name cannot hold a password; log in with `skopeo login` or `docker login`")
    if separator and scheme != "docker":
        raise StokerError(f"{quoted(text)} is not an image; {_FORMS}")
    registry, rest = _split_registry(rest)
    repository, colon, tag = rest.partition(":")
    if registry == DOCKER_HUB and "/" not in repository:
        repository = f"library/{repository}"
    if at and not _LOGIN.fullmatch(login):
        raise StokerError(f"{quoted(text)} is not an image; {_FORMS}")
    if fault := _fault(registry, repository, tag if colon else "latest"):
        raise StokerError(f"{quoted(text)} is not an image; {fault}")
    return RegistryImage(registry, repository, "" if digest else tag or "latest", digest, login)


def _split_digest(text: str) -> tuple[str, str]:
    # enroot also takes a digest in the place of a tag.
    if not (found := re.search(r"[@:](sha(?:256|512):.*)", text, re.DOTALL)):
        return text, ""
    if not _DIGEST.fullmatch(found[1]):
        raise StokerError(f"{quoted(found[1])} is not a digest; write sha256: and 64 hexadecimal digits")
    return text[: found.start()], found[1]


def _split_registry(text: str) -> tuple[str, str]:
    # A backslash is left over when the spelling for #SBATCH lines is quoted on a command line.
    registry, mark, rest = text.replace("\\#", "#").partition("#")
    if not mark:
        registry, slash, rest = text.partition("/")
        if not slash or not (registry == "localhost" or "." in registry or ":" in registry):
            return DOCKER_HUB, text
    return canonical_registry(registry), rest


def _fault(registry: str, repository: str, tag: str) -> str:
    if len(registry) + len(repository) >= _MAX_NAME_CHARACTERS:
        return f"a name has at most {_MAX_NAME_CHARACTERS} characters"
    if not (host := _HOST.fullmatch(registry)) or not 0 < int(host["port"] or 1) < 65536:
        return "a registry is HOST or HOST:PORT"
    if not all(map(_COMPONENT.fullmatch, repository.lower().split("/"))):
        return _FORMS
    if repository != repository.lower():
        return "its name must be in lower case"
    return "" if _TAG.fullmatch(tag) else "a tag is up to 128 letters, digits, dots, dashes and underscores"
