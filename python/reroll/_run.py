"""Reads runs."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ._program import command, objects

if TYPE_CHECKING:
    from pandas import DataFrame

StrPath = str | os.PathLike[str]
Step = int | Literal["best"]


def frame(rows: list[dict[str, Any]], **options: Any) -> "DataFrame":
    # The command `reroll` starts through this package too, and must not wait for pandas.
    import pandas

    return pandas.DataFrame(rows, **options)


@dataclass(frozen=True, init=False)
class Run:
    """The run in a folder. It may be live, and may have been started in any way."""

    path: Path

    def __init__(self, path: StrPath) -> None:
        object.__setattr__(self, "path", Path(path).expanduser().absolute())

    def status(self) -> dict[str, Any]:
        """What `reroll status --json` prints."""
        return objects("status", self.path, "--json")[0]

    def metrics(self) -> "DataFrame":
        """A row for each trained step, and a column for each metric."""
        return frame(self.status()["metrics"]).rename_axis("step")

    def validations(self) -> "DataFrame":
        """A row for each validation, by the number of steps before it."""
        validations = self.status()["validations"]
        steps = [it.pop("step") for it in validations]
        rows = [it.pop("metrics") | it for it in validations]
        return frame(rows, index=steps).rename_axis("step")

    def rollouts(self, start: int = 0, stop: int | None = None) -> "DataFrame":
        """A row for each response of the steps from `start` up to, but without, `stop`."""
        steps = f"--steps={start}..{'' if stop is None else stop}"
        return frame(objects("rollouts", self.path, steps))

    def compare(self, other: "Run") -> dict[str, Any]:
        """The gain of `other`'s latest validation over this run's, as `reroll compare` gives it."""
        return objects("compare", self.path, other.path, "--json")[0]

    def replay(self, *, weights: bool = False) -> str:
        """Recomputes the run, and raises `RerollError` at the first difference."""
        return command("replay", self.path, *(["--weights"] if weights else []))

    def export(self, folder: StrPath, step: Step | None = None) -> Path:
        """Writes a Hugging Face model folder, by default of the latest weights."""
        target = Path(folder).expanduser().absolute()
        command("export", self.path, target, *([] if step is None else [f"--step={step}"]))
        return target


def runs(folder: StrPath = ".") -> "DataFrame":
    """A row for each run under `folder`, with a column for each key in which they differ."""
    listed = objects("runs", Path(folder).expanduser().absolute(), "--json")
    settings = [it.pop("settings") for it in listed]
    return frame([it | own for it, own in zip(listed, settings, strict=True)])
