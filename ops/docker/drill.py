#!/usr/bin/env python3
"""Disturb a run under Docker Compose, and check that it ends on an undisturbed run's weights.

Usage: ops/docker/drill.py [--no-build] [key=value...]

The disturbed run has no end until the last disturbance is over, so that each lands on a running
run on any machine. The undisturbed run then takes as many steps.
"""

import argparse
import json
import os
import shlex
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stack import Failed, Stack, docker, inspect, require, wait_until

ENDLESS = 1_000_000
WORKERS = ["sampler", "rollout", "reward", "environment", "advantage", "trainer"]
SERVICES = ["coordinator", *WORKERS, "dashboard"]
# tests/fixtures/tiny.yaml with two domains. With a constant learning rate, max_steps changes no step.
OVERRIDES = [
    "pretrain=configs/tiny-chat",
    "actor_train.data_args.file_name=configs/tiny-train.jsonl",
    "validation.data_args.file_name=configs/tiny-validation.jsonl",
    "actor_train.training_args.lr_scheduler_type=constant",
    "~rewards.arithmetic",
    "+rewards.sum={worker_cls:math,tag_included:[sum]}",
    "+rewards.difference={worker_cls:math,tag_included:[difference]}",
    "+actor_train.data_args.domain_interleave_probs={sum:0.5,difference:0.5}",
    "eval_steps=50",
    "save_steps=50",
    "worker_timeout_s=5",
]
STARTED = time.monotonic()


def say(text: str) -> None:
    print(f"{time.monotonic() - STARTED:5.0f} s  {text}", flush=True)


def new_stack(name: str, overrides: list[str]) -> Stack:
    variables = {
        "REROLL_CONFIGS": "./tests/fixtures",
        "REROLL_CONFIG": "configs/tiny.yaml",
        "REROLL_OVERRIDES": shlex.join(OVERRIDES + overrides),
        "REROLL_DOMAIN": "sum",
    }
    return Stack(f"reroll-drill-{os.getpid()}-{name}", variables)


@contextmanager
def running(stack: Stack) -> Iterator[Stack]:
    try:
        stack.compose("up", "--detach", "--no-build")
        yield stack
    except Failed:
        print(stack.compose("logs", "--tail", "15"), file=sys.stderr)
        raise
    finally:
        stack.compose("down", "--volumes", "--remove-orphans")


def advance(stack: Stack) -> int:
    """Waits for two more steps, so that one of them has gone through every service from now on."""
    goal = wait_until("there is a run", stack.status)["step"] + 2
    status = wait_until(
        f"the run has done {goal} steps", lambda: (now := stack.status())["step"] >= goal and now
    )
    require(status["live"] and not (status["finished"] or status["paused"]), "the run is running")
    return int(status["step"])


@contextmanager
def paused(stack: Stack) -> Iterator[None]:
    """For slow checks: each step taken meanwhile would have to be taken by the other run too."""
    stack.reroll("pause")
    yield
    stack.reroll("resume")


def check_scraped(stack: Stack, services: list[str]) -> None:
    expected = {stack.address(one) for service in services for one in stack.containers(service)}
    claim = f"Prometheus scrapes {len(expected)} replicas"
    wait_until(claim, lambda: expected <= stack.addresses("up == 1"))
    say(f"  {claim}")


def check_graded(stack: Stack, service: str, replicas: int) -> None:
    expected = {stack.address(container) for container in stack.containers(service)}
    require(len(expected) == replicas, f"{service} has {replicas} replicas")
    graded = 'reroll_task_duration_seconds_count{service="reward"} > 0'
    advance(stack)
    with paused(stack):
        check_scraped(stack, [*SERVICES, "reward-domain"])
    claim = f"each of {replicas} {service} replicas has graded"
    wait_until(claim, lambda: expected <= stack.addresses(graded))
    say(f"  {claim}")


def unserved(stack: Stack) -> set[tuple[str, str | None]]:
    waits = stack.status()["waiting_for"]
    return {(wait["service"], wait["domain"]) for wait in waits if wait["workers"] == 0}


def scale_reward_to_4(stack: Stack) -> None:
    stack.scale("reward", 4)
    check_graded(stack, "reward", 4)


def scale_reward_to_1(stack: Stack) -> None:
    stack.scale("reward", 1)
    require(len(stack.containers("reward")) == 1, "one reward replica is left")


def scale_one_domain_to_2(stack: Stack) -> None:
    stack.scale("reward-domain", 2)
    check_graded(stack, "reward-domain", 2)


def stop_reward_until_its_alert_fires(stack: Stack) -> None:
    stack.compose("stop", "reward")
    wait_until(
        "the run waits for the one domain that has no grader left",
        lambda: unserved(stack) == {("reward", "difference")},
    )
    firing = 'ALERTS{alertstate="firing", service="reward", domain="difference"}'
    alerts = wait_until("an alert fires for that domain", lambda: stack.query(firing), 600)
    say(f"  {alerts[0]['alertname']} fires")
    stack.compose("start", "reward")


def scale_one_domain_to_0(stack: Stack) -> None:
    stack.scale("reward-domain", 0)
    require(not stack.containers("reward-domain"), "no reward-domain replica is left")


def crash(stack: Stack, service: str) -> None:
    """SIGKILL from inside, as when memory runs out: Docker takes its own `kill` for a stop."""
    container = stack.container(service)
    restarts = inspect(container)["RestartCount"]
    # The child of tini, which is process 1.
    status = docker("exec", container, "sh", "-c", "grep -slx 'PPid:.1' /proc/*/status; true")
    docker("exec", "--detach", container, "sh", "-c", f"kill -KILL {status.split('/')[2]}")
    wait_until(f"Docker restarts {service}", lambda: inspect(container)["RestartCount"] > restarts)


def crash_trainer(stack: Stack) -> None:
    crash(stack, "trainer")


def crash_coordinator(stack: Stack) -> None:
    crash(stack, "coordinator")


def kill_trainer_and_coordinator(stack: Stack) -> None:
    stack.compose("kill", "trainer", "coordinator")
    require(not stack.status()["live"], "the run has no coordinator")
    stack.compose("up", "--detach", "--no-deps", "trainer", "coordinator")


def kill_nats_and_move_it(stack: Stack) -> None:
    before = stack.address(stack.container("nats"))
    stack.compose("kill", "nats")
    # A container takes the address that has come free.
    sleep = ["--detach", "--no-deps", "--entrypoint", "sleep", "advantage", "600"]
    squatter = stack.compose("run", *sleep).strip()
    stack.compose("up", "--detach", "nats")
    docker("rm", "--force", squatter)
    say(f"  from {before} to {stack.address(stack.container('nats'))}")


def cut_rollout_off_the_network(stack: Stack) -> None:
    container = stack.container("rollout")
    docker("network", "disconnect", stack.network, container)
    wait_until("the run has no rollout worker", lambda: ("rollout", None) in unserved(stack))
    step = stack.status()["step"]
    # Long enough for the worker to give its connection up.
    time.sleep(20)
    require(stack.status()["step"] == step, "the run stands still without a rollout worker")
    docker("network", "connect", "--alias", "rollout", stack.network, container)


def go_down_and_up(stack: Stack) -> None:
    step = stack.status()["step"]
    stack.compose("down")
    stack.compose("up", "--detach", "--no-build")
    require(stack.status()["step"] >= step, "no step is lost")


DISTURBANCES: list[Callable[[Stack], None]] = [
    scale_reward_to_4,
    scale_reward_to_1,
    scale_one_domain_to_2,
    stop_reward_until_its_alert_fires,
    scale_one_domain_to_0,
    crash_trainer,
    crash_coordinator,
    kill_trainer_and_coordinator,
    kill_nats_and_move_it,
    cut_rollout_off_the_network,
    go_down_and_up,
]


def check_container(service: str, container: str) -> None:
    wait_until(
        f"{service} is healthy",
        lambda: inspect(container)["State"]["Health"]["Status"] == "healthy",
    )
    require(docker("exec", container, "id", "-u").strip() != "0", f"{service} is not root")


def check_containers(stack: Stack) -> None:
    for service in [*SERVICES, "nats", "prometheus"]:
        check_container(service, stack.container(service))
    require(not docker("port", stack.container("nats")), "NATS is not published")
    libtorch = "grep -sl libtorch /proc/*/maps; find / -xdev -name 'libtorch*' 2>/dev/null; true"
    require(
        not stack.compose("exec", "-T", "reward", "sh", "-c", libtorch), "reward lacks libtorch"
    )
    say("every container is healthy, and none is root")


def check_sandbox(stack: Stack) -> None:
    cases = [{"stdin": "2 3\n", "expected_stdout": "5\n"}]
    programs = [f"print({combine}(map(int, input().split())))" for combine in ("sum", "max")]
    rows = [
        {"response": f"```python\n{program}\n```", "case_type": "input", "test_cases": cases}
        for program in programs
    ]
    score = "cat >/tmp/rows.jsonl && reroll score code /tmp/rows.jsonl"
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    verdicts = stack.compose("exec", "-T", "reward", "sh", "-c", score, stdin=lines)
    scores = [json.loads(line)["score"] for line in verdicts.splitlines()]
    require(scores == [1, 0], f"a right and a wrong program score 1 and 0, not {verdicts}")
    say("the sandbox grades code in the reward container")


def finish(stack: Stack, steps: int) -> str:
    coordinator = stack.container("coordinator")
    require(docker("wait", coordinator).strip() == "0", "the coordinator ends with status 0")
    ended = inspect(coordinator)["State"]["FinishedAt"]
    time.sleep(5)
    state = inspect(coordinator)["State"]
    require((state["Status"], state["FinishedAt"]) == ("exited", ended), "it stays down")
    status = stack.status()
    require(status["finished"] and status["step"] == steps, f"the run has finished {steps} steps")
    require("<html" in stack.get("dashboard", 8080, "/"), "the dashboard shows its page")
    say(f"finished {steps} steps on {status['weights_digest']}; the coordinator stays down")
    return str(status["weights_digest"])


def disturb(stack: Stack) -> int:
    """Returns the number of steps at which the run will end."""
    advance(stack)
    with paused(stack):
        check_containers(stack)
        check_sandbox(stack)
    for disturbance in DISTURBANCES:
        say(f"step {advance(stack)}: {disturbance.__name__.replace('_', ' ')}")
        disturbance(stack)
    advance(stack)
    with paused(stack):
        steps = int(stack.status()["step"]) + 10
        stack.reroll("set", f"max_steps={steps}")
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--no-build", action="store_true", help="use the images as they are")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="for both runs")
    arguments = parser.parse_args()
    # So that the stack is taken down then too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    stack = new_stack("disturbed", [*arguments.overrides, f"max_steps={ENDLESS}"])
    if not arguments.no_build:
        say("building the images")
        # One after the other, since the classic builder would compile twice at once.
        stack.compose("build", "reward")
        stack.compose("build", "coordinator")
    with running(stack):
        steps = disturb(stack)
        disturbed = finish(stack, steps)
    say("the undisturbed run")
    with running(new_stack("undisturbed", [*arguments.overrides, f"max_steps={steps}"])) as stack:
        require(finish(stack, steps) == disturbed, "both runs end on the same weights")
    say("both runs end on the same weights")


if __name__ == "__main__":
    try:
        main()
    except Failed as failure:
        sys.exit(f"error: {failure}")
