"""Serves a function of the user's file over JSON Lines. Arguments: FUNCTION FILE."""

import inspect
import json
import os
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any


class Grader:
    """Calls the function with whichever fields and columns its parameters name."""

    def __init__(self, name: str, path: str) -> None:
        module = types.ModuleType("reroll_grader")
        module.__file__ = path
        sys.modules[module.__name__] = module
        sys.path.insert(0, os.path.dirname(path))
        with open(path, "rb") as file:
            exec(compile(file.read(), path, "exec"), module.__dict__)  # noqa: S102
        if not callable(getattr(module, name, None)):
            raise TypeError(f"{os.path.basename(path)} has no function `{name}`")
        self.function: Callable[..., Any] = getattr(module, name)
        self.parameters = inspect.signature(self.function).parameters
        self.loop: Any = None
        required = [it for it in self.parameters.values() if it.default is it.empty]
        if by_position := [it.name for it in required if it.kind == it.POSITIONAL_ONLY]:
            raise TypeError(f"the parameter `{by_position[0]}` cannot be passed by name")
        gathering = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        self.required = [it.name for it in required if it.kind not in gathering]

    def __call__(self, request: dict[str, Any]) -> Any:
        del request["id"]
        values = {**request["row"], **request}
        if lacking := [name for name in self.required if name not in values]:
            raise LookupError(f"the parameter `{lacking[0]}` is none of: {', '.join(values)}")
        if all(each.kind != each.VAR_KEYWORD for each in self.parameters.values()):
            values = {name: values[name] for name in self.parameters if name in values}
        result = self.function(**values)
        if inspect.isawaitable(result):
            import asyncio

            self.loop = self.loop or asyncio.new_event_loop()
            return self.loop.run_until_complete(result)
        return result


def plain(value: Any) -> Any:
    """Numbers and arrays of NumPy, PyTorch and the like."""
    return value.tolist() if hasattr(value, "tolist") else float(value)


def describe(error: BaseException, path: str) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == path]
    place = f" ({os.path.basename(path)}, line {lines[-1]})" if lines else ""
    text = f"{type(error).__name__}: {error}{place}"
    # A lone surrogate would make the reply invalid JSON.
    return text.encode(errors="replace").decode()


def main() -> None:
    name, path = sys.argv[1:]
    # The user's code may print, or read its input, without disturbing the exchange.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr

    grader = None
    for line in requests:
        request = json.loads(line)
        reply = {"id": request["id"]}
        try:
            if grader is None:
                grader = Grader(name, path)
                whole_group = "responses" in grader.parameters
                result = {"whole_group": whole_group, "required": grader.required}
            else:
                result = grader(request)
            # NaN becomes null, so that it spoils one response and not its whole group.
            text = json.dumps(result, default=plain)
            reply["result"] = json.loads(text, parse_constant=lambda _: None)
        except (Exception, SystemExit) as error:  # noqa: BLE001
            reply["error"] = describe(error, path)
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
