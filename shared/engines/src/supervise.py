"""Runs one engine on this node, for as long as stdin stays open.

It prints this node's address with a free port, then reads what to run as one line of JSON.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from typing import Any

import psutil

MARK = "REROLL_SUPERVISOR"


def own_host(home: str) -> str:
    family = socket.AF_INET6 if ":" in home else socket.AF_INET
    # Connecting a datagram socket sends nothing; it only picks the interface.
    with socket.socket(family, socket.SOCK_DGRAM) as route:
        route.connect((home, 9))
        return str(route.getsockname()[0])


def free_address(host: str) -> str:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, 0), family=family) as free:
        port = free.getsockname()[1]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def environment(order: dict[str, Any], host: str) -> dict[str, str]:
    variables = {**os.environ, **order["variables"], MARK: str(os.getpid())}
    # Engines call tools of their own environment, such as ninja.
    variables["PATH"] = os.path.dirname(sys.executable) + os.pathsep + variables.get("PATH", "")
    # gloo would take the address of the host's name, which on many nodes is a loopback one.
    for name, addresses in psutil.net_if_addrs().items():
        if any(it.address == host for it in addresses):
            variables.setdefault("GLOO_SOCKET_IFNAME", name)
    visible = variables.get("CUDA_VISIBLE_DEVICES")
    if order["gpus"] and visible != "":
        names = dict(enumerate(visible.split(","))) if visible else {}
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(
            names.get(gpu, "-1") if visible else str(gpu) for gpu in order["gpus"]
        )
    return variables


def kill_all(child: subprocess.Popen[bytes]) -> None:
    """Engines give their workers new sessions, and leave them behind when they crash."""
    doomed = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            is_marked = process.environ().get(MARK) == str(os.getpid())
            # A process that sets its title overwrites its environment.
            if is_marked or os.getsid(process.pid) == child.pid:
                doomed += [process, *process.children(recursive=True)]
    for process in doomed:
        with contextlib.suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(doomed, timeout=2)


def main() -> None:
    host = own_host(sys.argv[1])
    print(free_address(host), flush=True)
    line = sys.stdin.readline()
    if not line:
        return
    order = json.loads(line)
    child = subprocess.Popen(
        [sys.executable, *order["arguments"]],
        env=environment(order, host),
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
        start_new_session=True,
    )
    ended = threading.Event()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: ended.set())

    def end_after(wait: Any) -> None:
        wait()
        ended.set()

    for wait in (sys.stdin.read, child.wait):
        threading.Thread(target=end_after, args=(wait,), daemon=True).start()
    ended.wait()
    kill_all(child)
    os._exit(0)


main()
