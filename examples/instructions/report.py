"""report.py REROLL RESPONSES: prints the test's figures, from what `reroll eval --responses` wrote."""

import json
import statistics
import subprocess
import sys

from prepare import read
from wordings import WORDINGS


def main(reroll: str, path: str) -> None:
    replies = read(path)
    # A verdict is on a whole prompt, so each constraint is graded once more by itself.
    kinds, lines = [], []
    for reply in replies:
        row = reply["columns"]
        for kind, arguments in zip(row["instruction_id_list"], row["kwargs"], strict=True):
            alone = {"instruction_id_list": [kind], "kwargs": [arguments]}
            kinds.append(kind)
            lines.append(json.dumps(row | alone | {"response": reply["response"]}))
    command = [reroll, "score", "ifeval", "-"]
    graded = subprocess.check_output(command, input="\n".join(lines), text=True).splitlines()
    met = [json.loads(line)["score"] for line in graded]
    untrained = [score for kind, score in zip(kinds, met, strict=True) if kind not in WORDINGS]
    prompts, instructions = statistics.fmean(it["score"] for it in replies), statistics.fmean(met)
    figures = {
        "score": 100 * (prompts + instructions) / 2,
        "prompt_strict": prompts,
        "instruction_strict": instructions,
        "untrained_kinds": statistics.fmean(untrained) if untrained else None,
        "median_tokens": statistics.median(len(it["response_ids"]) for it in replies),
        "without_content": statistics.fmean(it["verdict"] == "no_answer" for it in replies),
        "rows": len(replies),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
