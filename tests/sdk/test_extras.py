"""The advice for an extra that is missing."""

import subprocess
import sys


def test_it_installs_from_the_checkout_into_the_python_that_lacks_it():
    without = "import sys; sys.modules['psycopg'] = None; import stoker_scheduler.store.postgres"
    refusal = subprocess.run([sys.executable, "-c", without], capture_output=True, text=True).stderr
    assert f"in Stoker's checkout, run `{sys.executable} -m pip install '.[postgres]'`" in refusal
