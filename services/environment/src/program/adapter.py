"""Serves a GEM environment, a class with the same methods, or an agent's function.

Arguments: ID, or NAME FILE.

Imports happen once. Each episode then runs in a fork of its own, so episodes share no random state,
and one that crashes or hangs takes no other with it.
"""

import asyncio
import contextlib
import ctypes
import functools
import importlib
import inspect
import json
import os
import random
import resource
import selectors
import signal
import socket
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

Message = dict[str, Any]
TEXT_KEYS = ("env_instruction", "suffix", "action_content")
PR_SET_PDEATHSIG = 1


def load(name: str, path: str | None = None) -> Callable[..., Any]:
    """What makes an environment from its settings, or runs an agent."""
    if path is None:
        try:
            gem = importlib.import_module("gem")
        except ModuleNotFoundError as error:
            advice = "install gem-llm, or name a Python that has it in env_command"
            raise ImportError(f"{error}; {advice}") from None
        return functools.partial(gem.make, name)
    module = types.ModuleType("reroll_environment")
    module.__file__ = path
    sys.modules[module.__name__] = module
    sys.path.insert(0, os.path.dirname(path))
    with open(path, "rb") as file:
        exec(compile(file.read(), path, "exec"), module.__dict__)  # noqa: S102
    make: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(make):
        raise TypeError(f"{os.path.basename(path)} does not define `{name}`")
    return make


def describe(error: BaseException) -> str:
    frames = [it for it in traceback.extract_tb(error.__traceback__) if it.filename != "<string>"]
    own = [frame for frame in frames if frame.filename == sys.argv[-1]] or frames
    place = f" ({os.path.basename(own[-1].filename)}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


def send(stream: BinaryIO, message: Message) -> None:
    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    # NaN becomes null, and a lone surrogate a question mark: JSON has neither.
    tidy = json.loads(json.dumps(message, default=plain), parse_constant=lambda _: None)
    stream.write(json.dumps(tidy, ensure_ascii=False).encode(errors="replace") + b"\n")
    stream.flush()


def known_info(info: Any) -> Message:
    info = {key: value for key, value in dict(info or {}).items() if value is not None}
    known = {key: info[key] for key in ("tools", "metrics", "metrics_agg_mode") if key in info}
    texts = {key: str(info[key]) for key in TEXT_KEYS if key in info}
    return {**known, **texts, "use_tool": bool(info.get("use_tool"))}


class Episode:
    """Runs in the fork, and answers one episode's calls."""

    def __init__(self, make: Callable[..., Any], line: socket.socket) -> None:
        self.make = make
        self.requests, self.replies = line.makefile("rb"), line.makefile("wb")
        self.env: Any = None
        self.id = 0

    def serve(self) -> None:
        timeout_s = 1.0
        while (request := self.receive())["call"] != "close":
            timeout_s = request["timeout_s"]
            try:
                reply = getattr(self, request["call"])(request)
                send(self.replies, {"id": self.id, **reply})
            except (Exception, SystemExit) as error:  # noqa: BLE001
                send(self.replies, {"id": self.id, "error": describe(error)})
        # Nobody waits for `close`, so it keeps its own deadline.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, timeout_s)
        getattr(self.env, "close", lambda: None)()

    def receive(self) -> Message:
        request: Message = json.loads(self.requests.readline() or '{"call": "close", "id": 0}')
        self.id = request["id"]
        return request

    def judge(self, prompt: str) -> str:
        send(self.replies, {"id": self.id, "judge": str(prompt)})
        return str(self.receive()["reply"])

    def call(self, method: Callable[..., Any], *arguments: Any, **offered: Any) -> Any:
        """Adds those of `offered`, and the judge, that the method's parameters name."""
        names = inspect.signature(method).parameters
        offered["judge"] = self.judge
        return method(*arguments, **{name: offered[name] for name in offered if name in names})

    def reset(self, request: Message) -> Message:
        random.seed(request["seed"])
        if "numpy" in sys.modules:
            sys.modules["numpy"].random.seed(request["seed"])
        self.env = self.make(**request["config"])
        observation, info = self.call(self.env.reset, request["seed"])
        return {"observation": observation, "info": known_info(info)}

    def run(self, request: Message) -> Message:
        variables = request["variables"]
        os.environ.update(variables)
        # A new process would not repeat another's random numbers, and Python sees to its own.
        if "numpy" in sys.modules:
            sys.modules["numpy"].random.seed()
        result = self.make(
            request["row"], variables["OPENAI_BASE_URL"], variables["OPENAI_API_KEY"]
        )
        return {"result": asyncio.run(result) if inspect.iscoroutine(result) else result}

    def step(self, request: Message) -> Message:
        result = self.call(self.env.step, request["action"], tool_calls=request["tool_calls"])
        observation, reward, terminated, truncated, info = result
        return {
            "observation": observation,
            "reward": float(reward),
            "terminated": bool(terminated),
            "truncated": bool(truncated),
            "info": known_info(info),
        }


@dataclass
class Fork:
    pid: int
    line: socket.socket
    unread: bytearray
    # The call that it has not answered.
    busy_with: int | None = None


def kill_with_descendants(pid: int) -> None:
    """Forks stay in the adapter's process group, so that its end is theirs too."""
    children: list[str] = []
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGSTOP)
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            children += listing.read_text().split()
    for child in children:
        kill_with_descendants(int(child))
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGKILL)


def take_lines(unread: bytearray, more: bytes) -> Iterator[bytes]:
    unread += more
    while b"\n" in more and (end := unread.find(b"\n") + 1):
        line = bytes(unread[:end])
        del unread[:end]
        yield line


class Router:
    """Passes each call to its episode's fork, and each reply back."""

    def __init__(self, requests: int, replies: BinaryIO) -> None:
        self.requests, self.replies = requests, replies
        self.make: Callable[..., Any] | None = None
        self.forks: dict[tuple[str, int], Fork] = {}
        self.selector = selectors.DefaultSelector()
        self.selector.register(requests, selectors.EVENT_READ)

    def serve(self) -> None:
        unread = bytearray()
        while True:
            for key, _ in self.selector.select():
                if key.data is not None:
                    self.hear(key.data)
                    continue
                if not (more := os.read(self.requests, 1 << 16)):
                    return
                for line in take_lines(unread, more):
                    self.route(json.loads(line), line)

    def route(self, request: Message, line: bytes) -> None:
        reply = {"id": request["id"]}
        try:
            self.make = self.make or load(*sys.argv[1:])
            if request["call"] != "hello":
                return self.forward(self.make, request, line)
        except (Exception, SystemExit) as error:  # noqa: BLE001
            reply["error"] = describe(error)
        send(self.replies, reply)

    def forward(self, make: Callable[..., Any], request: Message, line: bytes) -> None:
        key = (request["episode"], request["attempt"])
        begins, ends = request["call"] in ("reset", "run"), request["call"] in ("close", "kill")
        if (begins or ends) and (old := self.forks.pop(key, None)):
            with contextlib.suppress(OSError):
                is_alive = old.line.fileno() >= 0
                if is_alive and (old.busy_with is not None or request["call"] == "kill"):
                    kill_with_descendants(old.pid)
                old.line.shutdown(socket.SHUT_WR)
        if begins:
            self.forks[key] = self.fork(make)
        if not ends:
            self.forks[key].line.sendall(line)
            self.forks[key].busy_with = request["id"]

    def fork(self, make: Callable[..., Any]) -> Fork:
        ours, theirs = socket.socketpair()
        if pid := os.fork():
            theirs.close()
            fork = Fork(pid, ours, bytearray())
            self.selector.register(ours, selectors.EVENT_READ, fork)
            return fork
        try:
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            for descriptor in [*self.selector.get_map(), ours.fileno(), self.replies.fileno()]:
                os.dup2(0, descriptor if isinstance(descriptor, int) else descriptor.fileno())
            Episode(make, theirs).serve()
        finally:
            os._exit(0)

    def hear(self, fork: Fork) -> None:
        more = b""
        with contextlib.suppress(OSError):
            more = fork.line.recv(1 << 16)
        for line in take_lines(fork.unread, more):
            fork.busy_with = None
            self.replies.write(line)
        self.replies.flush()
        if more:
            return
        self.selector.unregister(fork.line)
        fork.line.close()
        os.kill(fork.pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(fork.pid, 0)[1])
        if fork.busy_with is not None:
            error = f"the episode's process ended with status {status}"
            send(self.replies, {"id": fork.busy_with, "error": error})
        fork.busy_with = None


def main() -> None:
    # Each episode takes a descriptor.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # Whatever the environment prints or reads must not mix with the protocol.
    router = Router(os.dup(0), os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    router.serve()


if __name__ == "__main__":
    main()
