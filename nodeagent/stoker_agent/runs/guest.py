"""A run's `sitecustomize`. It runs in the program's own Python, which may be as old as 3.7 and lack Stoker."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType

_HERE = os.path.dirname(__file__)
# These writers hold events back for two minutes unless told otherwise: the function, and a better default.
_LAZY_WRITERS = {
    "tensorflow.python.ops.summary_ops_v2": ("create_file_writer_v2", "max_queue", 0),
    "torch.utils.tensorboard.writer": ("SummaryWriter", "flush_secs", 1),
    "tensorboardX.writer": ("SummaryWriter", "flush_secs", 1),
}


class _PromptWriters:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _LAZY_WRITERS else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                _change_default(module, *_LAZY_WRITERS[name])

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


class _FallbackStoker:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [os.path.join(_HERE, "fallback")]) if name == "stoker" else None


def _change_default(module: ModuleType, name: str, parameter: str, value: int) -> None:
    """A release that has no such parameter is left as it is."""
    try:
        function = getattr(module, name)
        function = vars(function)["__init__"] if isinstance(function, type) else function
        defaults, code = list(function.__defaults__), function.__code__
        defaults[code.co_varnames.index(parameter) - code.co_argcount] = value
    except (AttributeError, LookupError, TypeError, ValueError):
        return
    function.__defaults__ = tuple(defaults)


def _run_the_hidden_one() -> None:
    """The interpreter may have a `sitecustomize` of its own. An outer run's would come back here."""
    others = [folder for folder in sys.path if not os.path.exists(os.path.join(folder, "fallback", "stoker.py"))]
    spec = PathFinder.find_spec(__name__, others)
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _PromptWriters())
    sys.meta_path.append(_FallbackStoker())
    _run_the_hidden_one()
