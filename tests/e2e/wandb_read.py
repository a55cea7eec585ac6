"""Prints what W&B's client stored offline under a folder, by run id."""

import json
import runpy
import sys
from pathlib import Path

stored_records = runpy.run_path("services/coordinator/src/tracking/wandb/sender.py")[
    "stored_records"
]


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


runs = {}
for path in sorted(Path(sys.argv[1]).glob("wandb/offline-run-*/*.wandb")):
    for record in stored_records(path):
        if record.HasField("run"):
            given = record.run
            run = runs.setdefault(given.run_id, {"rows": [], "config": {}})
            run.update(project=given.project, name=given.display_name, tags=list(given.tags))
        elif record.HasField("config"):
            run["config"].update(values(record.config.update))
        elif record.HasField("history"):
            run["rows"].append(values(record.history.item))
print(json.dumps(runs))
