"""How the throughput of a slow grader grows with its workers, in a real run of the test model."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

SLEEP_S = 0.1
PROMPTS, RESPONSES, STEPS = 32, 4, 2


def responses_per_second(reroll: str, folder: Path, workers: int) -> float:
    """From the first groups of the last step to its last verdict, when the graders are warm."""
    run = folder / f"run-{workers}"
    settings = [
        f"output_dir={run}",
        f"max_steps={STEPS}",
        f"rollout_batch_size={PROMPTS}",
        f"num_return_sequences_in_group={RESPONSES}",
        "~validation",
        "rewards.arithmetic.worker_cls=python",
        f"rewards.arithmetic.grader_file={folder / 'slow.py'}",
        f"rewards.arithmetic.world_size={workers}",
    ]
    command = [reroll, "run", "tests/fixtures/tiny.yaml", *settings]
    subprocess.run(command, check=True, capture_output=True)
    log = subprocess.check_output([reroll, "log", str(run), "--json", "--step", str(STEPS - 1)])
    events = [json.loads(line) for line in log.splitlines()]
    start = min(event["time_ms"] for event in events if event["type"] == "GroupsGenerated")
    end = max(event["time_ms"] for event in events if event["type"] == "GroupScored")
    return float(PROMPTS * RESPONSES * 1000 / (end - start))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        grader = f"import time\ndef grade():\n    time.sleep({SLEEP_S})\n    return 1\n"
        (folder / "slow.py").write_text(grader)
        one, four = (responses_per_second(sys.argv[1], folder, workers) for workers in (1, 4))
    print(f"1 worker: {one:.1f} responses/s; 4 workers: {four:.1f}; {four / one:.2f} times")


if __name__ == "__main__":
    main()
