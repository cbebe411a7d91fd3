"""Run as `python -m stoker_agent.holder PLAN`."""

import marshal
import os
import sys

from stoker_agent.holder import container, kernel, volumes


def main(plan_path: str) -> None:
    # A job's `pkill python` is not meant for this process.
    kernel.name_process(b"stoker-sandbox")
    try:
        with kernel.TryingTo("build the sandbox"):
            with open(plan_path, "rb") as file:
                plan = marshal.load(file)
            namespaces = container.build(plan["container"]) if plan["container"] else volumes.build(plan["binds"])
    except kernel.Failure as failure:
        os.write(2, os.fsencode(f"{failure}\n"))
        sys.exit(1)
    print(os.getpid(), *namespaces, flush=True)
    # Nobody writes to it or closes it.
    os.read(0, 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
