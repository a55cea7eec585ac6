"""Makes a grader's file of functions that a script or a notebook has defined.

The run stores that file, so it can be resumed and replayed when the script is gone.
"""

import base64
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any

Reward = Callable[..., Any]

SECRET_NAME = re.compile(r"(^|_)(KEY|TOKEN|SECRET|PASSWORD|PASS|CREDENTIALS?)(_?\d+)?$")
#: A shorter value may be in a pickle by chance.
SECRET_CHARS_MIN = 8

TEMPLATE = """\
# Written by reroll.train. It holds the reward functions, and the values that they use.
import base64
import pickle
import sys

if sys.version_info[:2] != {version}:
    raise RuntimeError("these functions are bytecode of Python {version[0]}.{version[1]}")
globals().update(pickle.loads(base64.b64decode({pickled!r})))
"""


def grader_source(functions: Sequence[Reward]) -> tuple[str, list[str]]:
    """The file, and the names that the functions have in it and in the metrics."""
    # The command `reroll` starts through this package too, and has no use for it.
    import cloudpickle

    named: dict[str, Reward] = {}
    for function in functions:
        # A `functools.partial` has the name of what it wraps, and a lambda has none.
        own = getattr(getattr(function, "func", function), "__name__", "")
        name = own if own.isidentifier() and own.isascii() else "function"
        named[f"{name}_{len(named)}" if name in named else name] = function
    with ExitStack() as restore:
        registered = cloudpickle.list_registry_pickle_by_value()
        for module in own_modules():
            if module.__name__ not in registered:
                cloudpickle.register_pickle_by_value(module)
                restore.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            pickled = cloudpickle.dumps(named)
        except TypeError as error:
            hint = "make such an object inside the function"
            raise TypeError(f"the reward uses what cannot be stored ({error}); {hint}") from error
    refuse_secrets(pickled)
    encoded = base64.b64encode(pickled).decode()
    return TEMPLATE.format(version=sys.version_info[:2], pickled=encoded), list(named)


def own_modules() -> Iterator[ModuleType]:
    """The modules that are not installed, such as those beside the script. A grader cannot import them."""
    installed = [Path(it).resolve() for it in (sys.prefix, sys.base_prefix)]
    for name, module in list(sys.modules.items()):
        # Asking a lazy module for an attribute may import all of it.
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or not file.endswith(".py") or not Path(file).is_absolute():
            continue
        path = Path(file).resolve()
        is_installed = {"site-packages", "dist-packages"} & set(path.parts) or any(
            path.is_relative_to(prefix / "lib") for prefix in installed
        )
        if not is_installed and name != "__main__" and module.__name__ == name:
            yield module


def refuse_secrets(pickled: bytes) -> None:
    for name, value in os.environ.items():
        is_secret = SECRET_NAME.search(name.upper()) and len(value) >= SECRET_CHARS_MIN
        if is_secret and os.fsencode(value) in pickled:
            raise ValueError(
                f"the reward uses a copy of ${name}, which the run would store; "
                f'read os.environ["{name}"] inside the function'
            )
