"""Turns a config, rows and functions into the files that `reroll run` takes."""

import hashlib
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ._grader import Reward, grader_source
from ._program import command
from ._run import Run, StrPath

Rows = Iterable[Mapping[str, Any]] | StrPath
Json = dict[str, Any]

#: The name of the reward's domain, unless the config has one to put it in.
DOMAIN = "reward"


def train(
    config: Mapping[str, Any],
    data: Rows | None = None,
    *,
    reward: Reward | Sequence[Reward] | None = None,
    validation: Rows | None = None,
) -> Run:
    """Starts the run, or resumes the one in its `output_dir`, and returns when it has ended.

    `config` has the keys of a YAML file, nested or dotted. `data` and `validation` are each a
    `datasets.Dataset`, a list of rows, or a path. `reward` is a function as in a grader's file,
    or a list of TRL's reward functions.
    """
    tree = nested(config)
    if not isinstance(tree.get("output_dir"), str | os.PathLike):
        raise ValueError("the config needs an `output_dir`, which will hold the run")  # noqa: TRY004
    run = Run(tree["output_dir"])
    if "${" in str(run.path):
        raise ValueError(
            f"`output_dir` is needed before any ${{...}} is resolved, and is {run.path}"
        )
    # The run needs its data for as long as it may be resumed or forked.
    inputs = run.path / "inputs"
    for role, name, rows in [
        ("actor_train", "train", data),
        ("validation", "validation", validation),
    ]:
        if rows is not None:
            put(tree, f"{role}.data_args.file_name", data_file(rows, inputs, name))
    if reward is not None:
        domain, *others = tree.get("rewards") or [DOMAIN]
        if others:
            raise ValueError("`reward` grades one domain, and the config's `rewards` has several")
        source, names = grader_source([reward] if callable(reward) else reward)
        check_same_names(run, domain, names)
        grader = {
            "worker_cls": "python",
            "grader_file": write(inputs / "reward.py", source),
            "grader_function": names,
            "grader_command": [sys.executable],
        }
        put(tree, f"rewards.{domain}", grader)
    # JSON is YAML too.
    text = json.dumps(tree, ensure_ascii=False, indent=2, default=plain)
    sys.stdout.write(command("run", write(inputs / "config.yaml", text)))
    return run


def check_same_names(run: Run, domain: str, names: list[str]) -> None:
    """A run keeps the file that it began with, in which other names would not be found."""
    last_launch = run.path / "inputs/config.yaml"
    if (run.path / "log").exists() and last_launch.exists():
        rewards = json.loads(last_launch.read_bytes()).get("rewards", {})
        if (known := rewards.get(domain, {}).get("grader_function", names)) != names:
            raise ValueError(f"{run.path} began with the reward {known}; use another `output_dir`")


def nested(config: Mapping[str, Any]) -> Json:
    tree: Json = {}
    for key, value in config.items():
        put(tree, key, value)
    return tree


def put(tree: Json, key: str, value: Any) -> None:
    """Sets a dotted key. Maps are copied and merged, and any other value may be given only once."""
    for name in reversed(key.split(".")):
        value = {name: value}
    merge(tree, value, [])


def merge(tree: Json, new: Mapping[str, Any], path: list[str]) -> None:
    for name, value in new.items():
        if isinstance(value, Mapping) and isinstance(tree.setdefault(name, {}), dict):
            merge(tree[name], value, [*path, str(name)])
        elif name in tree:
            raise ValueError(f"`{'.'.join([*path, str(name)])}` is given twice")
        else:
            tree[name] = value


def plain(value: Any) -> Any:
    """Paths, and the numbers and arrays of NumPy and PyTorch."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a value of the type `{type(value).__name__}` cannot be written as JSON")


def data_file(rows: Rows, inputs: Path, name: str) -> str:
    """Rows go into a folder named after their content, so no others ever take their place."""
    if isinstance(rows, str | os.PathLike):
        return os.fspath(rows)
    inputs.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256()
    with tempfile.TemporaryDirectory(prefix=".tmp", dir=inputs) as scratch:
        draft = Path(scratch, "rows")
        with draft.open("wb") as file:
            for number, row in enumerate(rows, start=1):
                line = json_line(row, f"row {number} of the {name} data")
                digest.update(line)
                file.write(line)
            file.flush()
            os.fsync(file.fileno())
        path = inputs / digest.hexdigest()[:16] / f"{name}.jsonl"
        path.parent.mkdir(exist_ok=True)
        return str(draft.replace(path))


def json_line(row: object, place: str) -> bytes:
    if not isinstance(row, Mapping):
        hint = 'pass one split, such as data["train"], or a data frame\'s to_dict("records")'
        raise TypeError(f"{place} is a `{type(row).__name__}`, and not a map of columns: {hint}")
    try:
        text = json.dumps(dict(row), ensure_ascii=False, allow_nan=False, default=plain)
        return text.encode() + b"\n"
    except (TypeError, ValueError) as error:
        raise ValueError(f"{place}: {error}") from error


def write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path
