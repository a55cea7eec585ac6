"""Runs the program, on the libtorch of the installed `torch`."""

import ctypes
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections import deque
from pathlib import Path
from typing import Any, NoReturn

PROGRAM = Path(__file__).with_name("bin") / "reroll"
PR_SET_PDEATHSIG = 1
ERROR_LINES_MAX = 40


class RerollError(RuntimeError):
    """A command has failed. `status` is 2 for a bad config or bad data."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def environment() -> dict[str, str]:
    """The program looks for `torch` beside this package by itself.

    Only if it lies elsewhere is the search path changed, since graders and engines inherit that.
    """
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        raise RerollError("reroll computes with the package `torch`, which is not installed", 1)
    folder = Path(torch.origin).parent
    if folder.parent == PROGRAM.parents[2]:
        return dict(os.environ)
    paths = filter(None, [str(folder / "lib"), os.environ.get("LD_LIBRARY_PATH")])
    return {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(paths)}


def main() -> NoReturn:
    """The command `reroll`."""
    # Python ignores these, and the program and its children would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(PROGRAM, ["reroll", *sys.argv[1:]], environment())
    except RerollError as error:
        sys.exit(f"error: {error}")


def command(*words: object) -> str:
    """Returns a command's output. Its progress goes to `sys.stderr`, which a notebook shows."""
    prctl = ctypes.CDLL(None).prctl
    last_lines: deque[str] = deque(maxlen=ERROR_LINES_MAX)
    with tempfile.TemporaryFile("w+", encoding="utf-8") as output:
        with subprocess.Popen(
            ["reroll", *map(str, words)],
            executable=PROGRAM,
            env=environment(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            # A run that outlived its script or its kernel would keep the run's lease.
            preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),  # noqa: PLW1509
        ) as process:
            try:
                for line in process.stderr or ():
                    sys.stderr.write(line)
                    if line.startswith("error: "):
                        last_lines.clear()
                    last_lines.append(line.removeprefix("error: "))
            except BaseException:
                # Everything so far is in the log, and the same call resumes the run.
                process.kill()
                process.wait()
                raise
        if process.returncode:
            message = "".join(last_lines).strip() or f"reroll ended with {process.returncode}"
            raise RerollError(message, process.returncode)
        output.seek(0)
        return output.read()


def objects(*words: object) -> list[dict[str, Any]]:
    """A command's JSON Lines. `splitlines` would also split at characters within a response."""
    return [json.loads(line) for line in command(*words).split("\n") if line]
