"""Runs each test in two new processes, an examiner and its candidate.

Standard input holds a solution and then the tests, each as JSON after its length in ten digits.
Only an examiner reads a test, and only after it has forked the candidate, whose memory therefore
never holds one. Standard output gets `ready` and then a line for each test.
"""

from __future__ import annotations

import json
import os
import random
import resource
import site
import sys
from contextlib import suppress
from typing import Any

import candidate
from examiner import ExaminerLink, examine
from link import NO_MORE_TESTS, OVER_BUDGET, give_up

PR_SET_DUMPABLE = 4
STACK_BYTES = 100 << 20


def read_exactly(count: int) -> bytes:
    data = bytearray()
    while len(data) < count:
        chunk = os.read(0, min(count - len(data), 1 << 16))
        if not chunk:
            os._exit(NO_MORE_TESTS)
        data += chunk
    return bytes(data)


def read_record() -> Any:
    return json.loads(read_exactly(int(read_exactly(10))))


def set_soft_limit(kind: int, value: int) -> None:
    with suppress(ValueError):
        resource.setrlimit(kind, (value, resource.getrlimit(kind)[1]))


def detach_from_reports() -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    random.seed(0)


def run_test(solution: dict[str, Any]) -> None:
    os.setpgid(0, 0)
    # Whoever started this enforces the time limit. This one is for when they are gone.
    set_soft_limit(resource.RLIMIT_CPU, 2 * solution["cpu_seconds"] + 10)
    (from_examiner, to_candidate), (from_candidate, to_examiner) = os.pipe(), os.pipe()
    child = os.fork()
    if not child:
        os.close(to_candidate)
        os.close(from_candidate)
        detach_from_reports()
        try:
            link = candidate.CandidateLink(from_examiner, to_examiner)
            candidate.run(link)
        except BaseException as error:
            give_up(error)
        os._exit(0)
    os.close(from_examiner)
    os.close(to_examiner)
    test, reports = read_record(), open(os.dup(1), "wb")
    detach_from_reports()
    own_link = ExaminerLink(from_candidate, to_candidate)
    own_link.child = child
    reports.write(examine(own_link, solution, test) + b"\n")
    reports.flush()


def prepare_interpreter() -> None:
    # The first entry is a folder that the candidate can write to.
    if not getattr(sys.flags, "safe_path", False) and not sys.flags.isolated:
        del sys.path[0]
    if sys.flags.no_site:
        sys.path += site.getsitepackages()
        site.setquit()
    if hasattr(sys, "set_int_max_str_digits"):
        sys.set_int_max_str_digits(0)
    set_soft_limit(resource.RLIMIT_STACK, STACK_BYTES)
    # On a server, /proc would show the candidate this process's memory and descriptors.
    if os.path.exists("/proc/self"):
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)


def main() -> None:
    prepare_interpreter()
    solution = read_record()
    os.write(1, b"ready\n")
    while True:
        examiner = os.fork()
        if not examiner:
            try:
                run_test(solution)
            except BaseException as error:
                give_up(error)
            os._exit(0)
        status = os.waitpid(examiner, 0)[1]
        with suppress(OSError):
            os.killpg(examiner, 9)
        if os.WEXITSTATUS(status) == NO_MORE_TESTS:
            os._exit(0)
        if status:
            os.write(1, b"over_budget\n" if os.WEXITSTATUS(status) == OVER_BUDGET else b"failed\n")
            os._exit(1)
