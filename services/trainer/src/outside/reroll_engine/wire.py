"""The connection to the trainer service. It imports no engine, so it can report that one is missing."""

import os
import socket
import sys
import traceback
from typing import Any

import msgpack

Message = dict[str, Any]


class Refusal(Exception):
    """The config or the model is at fault, so another attempt cannot help."""


class Trainer:
    def __init__(self) -> None:
        host, port = os.environ["REROLL_TRAINER"].rsplit(":", 1)
        self._socket = socket.create_connection((host.strip("[]"), int(port)))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = self._socket.makefile("rb")
        rank, token = int(os.environ["RANK"]), os.environ["REROLL_TRAINER_TOKEN"]
        self.report(hello={"rank": rank, "token": token})

    def report(self, **message: Any) -> None:
        body = msgpack.packb(message, use_single_float=True)
        self._socket.sendall(len(body).to_bytes(8, "little") + body)

    def order(self) -> Message:
        length = self._reader.read(8)
        if len(length) < 8:
            os._exit(0)
        message: Message = msgpack.unpackb(self._reader.read(int.from_bytes(length, "little")))
        return message


def main() -> None:
    trainer = Trainer()
    try:
        from .serve import serve

        serve(trainer)
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        sys.stderr.flush()
        kind = "" if isinstance(error, Refusal) else f"{type(error).__name__}: "
        is_invalid = isinstance(error, Refusal | ImportError)
        trainer.report(failed={"message": f"{kind}{error}"[:1000], "is_invalid": is_invalid})
        # An orderly exit would wait for collectives that never finish.
        os._exit(1)
