"""A real console for tests, started as a user would start it."""

from urllib.parse import urlsplit

from tests.support.cluster import STOKER

# Chromium must not call home, and no name but loopback's resolves.
CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Console:
    """It ends with the other processes that the test has started through `cluster`."""

    def __init__(self, cluster, *options):
        self.cluster = cluster
        self.process = cluster.start(STOKER, "web", "--port=0", *options, stderr=None)
        self.first_link = self.process.stdout.readline().strip()
        assert self.first_link, "stoker web printed no link"
        self.url = urlsplit(self.first_link)._replace(path="", query="").geturl()

    def link(self, **options):
        """Takes the options of `Cluster.run`, such as `user`."""
        return self.cluster.out(STOKER, "web", "--link", f"--url={self.url}", **options)
