"""One Compose project of the repository's docker-compose.yml, driven as a user would drive it."""

import json
import os
import subprocess
import time
import urllib.parse
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[2]
RUN = "output/drill"
PATIENCE_S = 120
T = TypeVar("T")


class Failed(Exception):
    """A command has failed, or something that should be so is not."""


def require(holds: object, claim: str) -> None:
    if not holds:
        raise Failed(f"expected that {claim}")


def wait_until(claim: str, look: Callable[[], T | None], patience_s: float = PATIENCE_S) -> T:
    """The first true value of `look`. It may fail meanwhile, while containers start."""
    deadline, cause = time.monotonic() + patience_s, ""
    while time.monotonic() < deadline:
        try:
            if seen := look():
                return seen
            cause = ""
        except (Failed, OSError) as error:
            cause = f": {error}"
        time.sleep(0.5)
    raise Failed(f"waited {patience_s} s until {claim}{cause}")


def docker(*arguments: str, variables: dict[str, str] | None = None, stdin: str = "") -> str:
    done = subprocess.run(
        ["docker", *arguments],
        cwd=ROOT,
        env=os.environ | (variables or {}),
        input=stdin,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        raise Failed(f"docker {' '.join(arguments)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def inspect(container: str) -> Any:
    return json.loads(docker("inspect", container))[0]


class Stack:
    def __init__(self, project: str, variables: dict[str, str]) -> None:
        self.project = project
        self.network = f"{project}_default"
        self.variables = variables | {
            # Volumes of its own and free ports, whatever .env says.
            "REROLL_RUN": Path(RUN).name,
            "REROLL_RUNS": "runs",
            "REROLL_DASHBOARD_PORT": "0",
            "REROLL_PROMETHEUS_PORT": "0",
            "COMPOSE_PROFILES": "",
        }

    def compose(self, *arguments: str, stdin: str = "") -> str:
        options = ["--project-name", self.project]
        return docker("compose", *options, *arguments, variables=self.variables, stdin=stdin)

    def containers(self, service: str) -> list[str]:
        return self.compose("ps", "--all", "--quiet", service).split()

    def container(self, service: str) -> str:
        [only] = self.containers(service)
        return only

    def address(self, container: str) -> str:
        return str(inspect(container)["NetworkSettings"]["Networks"][self.network]["IPAddress"])

    def scale(self, service: str, replicas: int) -> None:
        self.compose("up", "--detach", "--no-deps", "--scale", f"{service}={replicas}", service)

    def reroll(self, command: str, *arguments: str) -> str:
        """Through the sampler, which has the run's folder and outlives the coordinator."""
        return self.compose("exec", "-T", "sampler", "reroll", command, RUN, *arguments)

    def status(self) -> Any:
        return json.loads(self.reroll("status", "--json"))

    def get(self, service: str, port: int, path: str) -> str:
        published = self.compose("port", service, str(port)).strip()
        require(published.startswith("127.0.0.1:"), f"{service} is on loopback, not {published}")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{published}{path}", timeout=10) as response:
            return str(response.read().decode())

    def query(self, expression: str) -> list[dict[str, str]]:
        """The labels of each series that Prometheus has for the expression."""
        path = "/api/v1/query?" + urllib.parse.urlencode({"query": expression})
        result = json.loads(self.get("prometheus", 9090, path))["data"]["result"]
        return [series["metric"] for series in result]

    def addresses(self, expression: str) -> set[str]:
        return {labels["instance"].rpartition(":")[0] for labels in self.query(expression)}
