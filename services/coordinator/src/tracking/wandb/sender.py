"""Hands a run's rows to W&B's client, from the first that W&B lacks.

The argument is a growing file of JSON lines: the arguments of `wandb.init`, then rows and configs.
The end of stdin says that the file is complete. Each line on stdout is the number of rows dealt
with, or else the reason for giving up.
"""

import fcntl
import json
import os
import struct
import sys
import threading
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

POLL_S = 0.1
# A coordinator that was killed cannot end a client that hangs.
ORPHAN_LIFE_S = 90
STEP = "system/step"
# What the client would record of its own process says nothing about the run.
SETTINGS: dict[str, Any] = {
    "console": "off",
    "disable_git": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}

# A `.wandb` file is a LevelDB log behind a header of its own.
FILE_HEADER_BYTES = 7
BLOCK_BYTES = 32768
CHUNK_HEADER = struct.Struct("<IHB")
WHOLE_CHUNK, LAST_CHUNK = 1, 4


def stored_records(path: Path) -> Iterator[Any]:
    """The records of a `.wandb` file, up to where a kill has torn it."""
    from wandb.proto.wandb_internal_pb2 import Record

    record, start = b"", FILE_HEADER_BYTES
    with path.open("rb") as file:
        while block := file.read(BLOCK_BYTES):
            while start + CHUNK_HEADER.size <= len(block):
                checksum, length, kind = CHUNK_HEADER.unpack_from(block, start)
                start += CHUNK_HEADER.size + length
                chunk = block[start - length : start]
                if zlib.crc32(bytes([kind]) + chunk) != checksum:
                    return
                record += chunk
                if kind in (WHOLE_CHUNK, LAST_CHUNK):
                    yield Record.FromString(record)
                    record = b""
            start = 0


def rows_stored_offline(run: Any) -> int:
    """Offline, each start of the client makes a new file and knows nothing of the earlier ones."""
    own = Path(run.settings.sync_file)
    rows = 0
    for path in set(own.parent.parent.glob(f"offline-run-*/{own.name}")) - {own}:
        for record in stored_records(path):
            if record.HasField("run") and record.run.project != (run.settings.project or ""):
                break
            if record.HasField("history"):
                rows = max(rows, record.history.step.num + 1)
    return rows


def follow(file: BinaryIO, complete: threading.Event) -> Iterator[Any]:
    line = b""
    while True:
        was_complete = complete.is_set()
        line += file.readline()
        if line.endswith(b"\n"):
            yield json.loads(line)
            line = b""
        elif was_complete:
            return
        else:
            complete.wait(POLL_S)


def send(lines: Iterator[Any], report: int) -> None:
    import wandb

    arguments = next(lines)
    settings = {name: value for name, value in arguments.pop("settings").items() if value}
    run = wandb.init(**arguments, resume="allow", settings=wandb.Settings(**SETTINGS, **settings))
    run.define_metric("*", step_metric=STEP)
    known = rows_stored_offline(run) if run.offline else run.step
    rows = 0
    for line in lines:
        if "config" in line:
            run.config.update(line["config"], allow_val_change=True)
            continue
        # W&B takes each of its steps once, and an extended run has two rows for its former end.
        if rows >= known:
            run.log({**line["metrics"], STEP: line["step"]}, step=rows, commit=True)
        rows += 1
        tell(report, str(rows))
    run.finish()


def tell(report: int, text: str) -> None:
    try:
        os.write(report, " ".join(text.split()).encode(errors="replace") + b"\n")
    except BrokenPipeError:
        pass


def await_coordinator(complete: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)
    complete.set()
    time.sleep(ORPHAN_LIFE_S)
    os._exit(1)


def main() -> int:
    # `python -c` searches the working directory, where `wandb` is often a folder of runs.
    sys.path[:] = filter(None, sys.path)
    report = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    complete = threading.Event()
    threading.Thread(target=await_coordinator, args=[complete], daemon=True).start()
    try:
        spool = Path(sys.argv[1])
        with spool.open("rb") as file, spool.with_name("client.lock").open("w") as lock:
            # The previous launch's client may still be storing its last rows.
            fcntl.flock(lock, fcntl.LOCK_EX)
            send(follow(file, complete), report)
    except Exception as error:  # noqa: BLE001 - the coordinator reports whatever went wrong
        reason = f"{type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError):
            reason += f"; install it with `{sys.executable} -m pip install wandb`"
        secret = os.environ.get("WANDB_API_KEY")
        tell(report, reason.replace(secret, "***") if secret else reason)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
