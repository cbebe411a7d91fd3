"""How rclone reaches a volume's store, for a node and for `stoker volume` alike.

All that is secret goes in its environment, which no other user can read, and none in its arguments.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass

from stoker.errors import StokerError
from stoker.text import decode
from stoker.volumes import Bucket, Remote, Store

OLDEST = (1, 60)
# Its own would wait for many minutes on a server that is down, or that has stopped answering.
IMPATIENT = ("--contimeout=15s", "--timeout=60s", "--low-level-retries=2")
# What its exit status is when a folder or a file is not there.
NOT_FOUND = (3, 4)

_WANTED = f"rclone {OLDEST[0]}.{OLDEST[1]} or later"
_MAX_CAUSE_CHARACTERS = 300
_SHORTEST_SECRET = 6
_SECRET_NAME = re.compile("SECRET|TOKEN|PASS|KEY|SAS_URL")
_LOG_ENTRY = re.compile(r"^\d{4}/\d\d/\d\d \d\d:\d\d:\d\d (?:[A-Z]+ *: )?", re.MULTILINE)
# Each is what the Go libraries wrap a cause in, or a part of a URL that may be a credential.
_NOISE = re.compile(
    r"^Failed to \w+(?: with \d+ errors)?: (?:last error was: )?|^Fatal error: |error in List\w*: "
    r"|operation error .*(?:api error |request send failed, )|RequestError: send request failed caused by: "
    r"| status code: \d+, request id:.*|(?<=://)[^/\s]*@|(?<=\S)\?[^\s\"]+"
)
_NO_CREDENTIALS = re.compile("no EC2 IMDS role found|NoCredentialProviders|EC2 IMDS access disabled")


@dataclass(frozen=True)
class Access:
    program: str
    # As rclone names the volume's top.
    top: str
    environment: dict[str, str]

    def check_version(self) -> None:
        said = subprocess.run([self.program, "version"], env={"RCLONE_CONFIG": os.devnull}, capture_output=True).stdout
        if (found := re.match(rb"rclone v(\d+)\.(\d+)", said)) and (int(found[1]), int(found[2])) < OLDEST:
            raise StokerError(f"{self.program} is {decode(found[0])}, and volumes need {_WANTED}")

    def complaint(self, log: bytes, status: int) -> str:
        """The last thing that it said, in one line that others may read."""
        line = " ".join(_LOG_ENTRY.split(decode(log))[-1].split())
        if _NO_CREDENTIALS.search(line):
            return "no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or write ~/.aws/credentials"
        for name, value in self.environment.items():
            if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET:
                line = line.replace(value, f"${name}")
        line = _NOISE.sub("", line)
        if len(line) > _MAX_CAUSE_CHARACTERS:
            line = f"...{line[-_MAX_CAUSE_CHARACTERS:]}"
        if status < 0:
            return f"rclone was killed by signal {-status}"
        return line or f"rclone exited with status {status}"


def join(folder: str, path: str) -> str:
    """REMOTE:path and REMOTE:/path can be two places."""
    return folder + ("/" if path and not folder.endswith((":", "/")) else "") + path


def as_user(store: Store, environ: Mapping[str, str]) -> Access:
    """With the user's own rclone.conf or AWS credentials. Either can run commands, so only the user may run this."""
    if isinstance(store, Remote):
        return _access(f"{store.name}:{store.path}", environ)
    settings = _settings_from(environ) | store.settings
    settings.setdefault("provider", "Other" if "endpoint" in settings else "AWS")
    if "endpoint" not in settings and settings["provider"] != "AWS":
        raise StokerError("its server is not named: add ?endpoint=URL to the URI, or set AWS_ENDPOINT_URL")
    environment = {**environ, **_as_variables({"env_auth": "true"} | settings), "RCLONE_CONFIG": os.devnull}
    # Older releases refuse to start with the AWS variable.
    if authorities := environment.pop("AWS_CA_BUNDLE", ""):
        environment.setdefault("RCLONE_CA_CERT", authorities)
    if "anonymous" in settings:
        environment |= _as_variables({"env_auth": "false", "access_key_id": "", "secret_access_key": ""})
    return _access(f":s3:{_path(store)}", environment)


def as_site(store: Store, volume_name: str, credentials_file: str, environ: Mapping[str, str]) -> Access:
    """With the admin's file, in which a bucket's remote has the name of its volume."""
    environment = {**environ, "RCLONE_CONFIG": credentials_file}
    if isinstance(store, Remote):
        return _access(f"{store.name}:{store.path}", environment)
    return _access(f"{volume_name}:{_path(store)}", environment | _as_variables(store.settings))


def _access(top: str, environment: Mapping[str, str]) -> Access:
    if not (program := shutil.which("rclone")):
        raise StokerError(f"rclone is not installed; buckets and remotes need {_WANTED}")
    # A cloud machine's own role is not every user's to take unasked, and elsewhere the search for it is slow.
    return Access(program, top, {"AWS_EC2_METADATA_DISABLED": "true", **environment})


def _settings_from(environ: Mapping[str, str]) -> dict[str, str]:
    sources = {
        "endpoint": ("RCLONE_S3_ENDPOINT", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
        "region": ("RCLONE_S3_REGION", "AWS_REGION", "AWS_DEFAULT_REGION"),
        "provider": ("RCLONE_S3_PROVIDER",),
    }
    return {setting: environ[name] for setting, names in sources.items() for name in names[::-1] if environ.get(name)}


def _as_variables(settings: Mapping[str, str]) -> dict[str, str]:
    return {f"RCLONE_S3_{name.upper()}": value for name, value in settings.items() if name != "anonymous"}


def _path(bucket: Bucket) -> str:
    return f"{bucket.name}/{bucket.prefix}".rstrip("/")
