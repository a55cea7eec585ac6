"""Serves the user's functions over JSON Lines. Arguments: FUNCTION[,FUNCTION...] FILE."""

import inspect
import json
import math
import os
import re
import sys
import traceback
import types
from collections import defaultdict
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

#: What TRL gives a reward function, besides the row's columns.
TRL_FIELDS = ("prompts", "completions", "completion_ids")
TRL_HELPERS = ("trainer_state", "log_extra", "log_metric")
VERL_FIELDS = ("data_source", "solution_str", "ground_truth", "extra_info")
COMPONENTS_MAX = 16


class Function:
    """Calls a function with whichever values its parameters name."""

    loop: Any = None

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.parameters = inspect.signature(function).parameters
        required = [it for it in self.parameters.values() if it.default is it.empty]
        if by_position := [it.name for it in required if it.kind == it.POSITIONAL_ONLY]:
            raise TypeError(f"the parameter `{by_position[0]}` cannot be passed by name")
        gathering = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        self.required = [it.name for it in required if it.kind not in gathering]
        # A function for TRL may take a column named `response`, but never as its first parameter.
        is_ours = "response" in self.parameters or "responses" in self.parameters
        is_ours &= next(iter(self.parameters), None) not in TRL_FIELDS
        self.is_trls = not is_ours and any(name in self.parameters for name in TRL_FIELDS)
        self.is_verls = not is_ours and "solution_str" in self.parameters

    def __call__(self, values: Json) -> Any:
        if lacking := [name for name in self.required if name not in values]:
            raise LookupError(f"the parameter `{lacking[0]}` is none of: {', '.join(values)}")
        if all(each.kind != each.VAR_KEYWORD for each in self.parameters.values()):
            values = {name: values[name] for name in self.parameters if name in values}
        result = self.function(**values)
        if inspect.isawaitable(result):
            import asyncio

            Function.loop = Function.loop or asyncio.new_event_loop()
            return Function.loop.run_until_complete(result)
        return result


class Grader:
    """The functions of one file. Their parameters tell for which trainer they were written."""

    def __init__(self, names: list[str], path: str) -> None:
        module = types.ModuleType("reroll_grader")
        module.__file__ = path
        sys.modules[module.__name__] = module
        sys.path.insert(0, os.path.dirname(path))
        with open(path, "rb") as file:
            exec(compile(file.read(), path, "exec"), module.__dict__)  # noqa: S102
        if names == ["grade"] and not hasattr(module, "grade") and hasattr(module, "compute_score"):
            names = ["compute_score"]
        if lacking := [name for name in names if not callable(getattr(module, name, None))]:
            raise TypeError(f"{os.path.basename(path)} has no function `{lacking[0]}`")
        self.functions = {name: Function(getattr(module, name)) for name in names}
        self.first = self.functions[names[0]]
        if len(names) > 1 and not all(it.is_trls for it in self.functions.values()):
            raise TypeError("each of several functions has to take `completions`, as in TRL")

    def signature(self, options: Json) -> Json:
        given: tuple[str, ...] = ()
        if self.first.is_trls:
            given = TRL_FIELDS + TRL_HELPERS
        elif self.first.is_verls:
            given = (*VERL_FIELDS, *options)
        required = [name for it in self.functions.values() for name in it.required]
        return {
            "whole_group": self.first.is_trls or "responses" in self.first.parameters,
            "is_trls": self.first.is_trls,
            "required": [name for name in required if name not in given],
        }

    def __call__(self, request: Json) -> Any:
        del request["id"]
        if self.first.is_trls:
            return self.as_trl(request)
        if self.first.is_verls:
            return self.as_verl(request)
        return self.first({**request["row"], **request})

    def as_trl(self, request: Json) -> list[Json]:
        """For each response, what each function gives it."""
        prompt, texts = request["prompt"], request["responses"]
        is_chat = not isinstance(prompt, str) or not prompt
        columns = {"ground_truth": request["ground_truth"], **request["row"]}
        values: Json = {name: [value] * len(texts) for name, value in columns.items()}
        values.pop("prompt", None)
        values.pop("completion", None)
        values.update(
            prompts=[prompt] * len(texts),
            completions=[[{"role": "assistant", "content": it}] if is_chat else it for it in texts],
            completion_ids=request["completion_ids"],
            trainer_state=types.SimpleNamespace(
                global_step=request["global_step"], max_steps=request["max_steps"]
            ),
            log_extra=lambda *_, **__: None,
            log_metric=lambda *_, **__: None,
        )
        lists = {name: list(function(values)) for name, function in self.functions.items()}
        for name, rewards in lists.items():
            if len(rewards) != len(texts):
                raise ValueError(f"`{name}` gave {len(rewards)} rewards, not {len(texts)}")
        return [{name: lists[name][at] for name in lists} for at in range(len(texts))]

    def as_verl(self, request: Json) -> Any:
        row = request["row"]
        rule = row.get("reward_model")
        truth = rule.get("ground_truth") if isinstance(rule, dict) else None
        is_named = self.first.parameters.keys()
        result = self.first(
            {
                **{name: value for name, value in row.items() if name in is_named},
                **keywords(request["config"]),
                "data_source": row.get("data_source", request["domain"]),
                "solution_str": request["response"],
                "ground_truth": request["ground_truth"] if truth is None else truth,
                # Null entries of a Parquet file are not stored, and verl gives None for them.
                "extra_info": defaultdict(lambda: None, row.get("extra_info") or {}),
            }
        )
        if not isinstance(result, dict):
            return result
        # The other entries are only watched, and may be text, such as the answer that was found.
        watched = [
            (re.sub(r"[^\w-]", "_", str(name), flags=re.ASCII)[:64], value)
            for name, value in result.items()
            if is_number(value) and math.isfinite(value) and name not in ("score", "reason")
        ]
        return {**dict(watched[:COMPONENTS_MAX]), "score": result["score"]}


def keywords(config: "list[Any] | None") -> Json:
    """The maps in `reward_manager_config`, which stand for verl's `reward_kwargs`."""
    return {key: it[key] for it in config or [] if isinstance(it, dict) for key in it}


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) or getattr(value, "shape", None) == ()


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
    names, path = sys.argv[1:]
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
                grader = Grader(names.split(","), path)
                result = grader.signature(keywords(request["config"]))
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
