"""Reading HTML as a browser would, and runs that have something to report."""

from html.parser import HTMLParser

from tests.support.cluster import STOKER

HOSTILE = "</title></script><img src=x onerror=alert(1)>\"'\x1b[31m"

# Its accuracy climbs towards --peak. With --until, it logs once more when that file appears.
TRAINING = """\
import json, os, sys, time

flags = dict(word[2:].split("=", 1) for word in sys.argv[1:])


def log(step, accuracy):
    with open(os.environ["STOKER_OUTPUT_DIR"] + "/metrics.jsonl", "a") as lines:
        print(json.dumps({"step": step, "accuracy": accuracy}), file=lines)


for step in range(1, 5):
    log(step, float(flags["peak"]) * step / 4)
print("\\x1b[1m<b>done</b>\\x1b[0m")
if "until" in flags:
    while not os.path.exists(flags["until"]):
        time.sleep(0.05)
    log(5, 1.0)
"""


def train(cluster, *options, program=TRAINING, command="train", **how):
    """Start a run of `program` from the folder `project`, and return its id."""
    folder = cluster.work / "project"
    folder.mkdir(exist_ok=True)
    (folder / "train.py").write_text(program)
    return cluster.out(STOKER, command, "train.py", "--detach", *options, cwd=folder, **how).split()[-1]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.lasttag not in ("style", "script"):
            self.texts.append(data)

    @property
    def text(self):
        return "".join(self.texts)

    def all(self, tag):
        return [attributes for name, attributes in self.elements if name == tag]
