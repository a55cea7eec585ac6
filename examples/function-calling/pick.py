"""pick.py requests|best RESPONSES: one row for each group that `rollouts` or `eval` wrote.

`requests` gives the group's own row. `best` gives its request with the response that earned most.
"""

import itertools
import json
import math
import sys


def main(kind: str, path: str) -> None:
    with open(path, encoding="utf-8") as lines:
        responses = [json.loads(line) for line in lines]
    for _, group in itertools.groupby(responses, lambda it: (it["step"], it["group"])):
        best = max(group, key=lambda it: -math.inf if it["reward"] is None else it["reward"])
        print(json.dumps(best["columns"] | ({"call": best["response"]} if kind == "best" else {})))
    print(f"{sum(len(it['response_ids']) for it in responses)} tokens in {path}", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
