"""Print the scalars that TensorBoard finds in a folder, as {run: {tag: [[step, value], ...]}}."""

import json
import sys

from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

# Every point is kept, so that a repeat would show.
runs = EventMultiplexer(size_guidance={"scalars": 0}, purge_orphaned_data=False)
runs.AddRunsFromDirectory(sys.argv[1]).Reload()
curves = {
    run: {
        tag: [[point.step, point.value] for point in runs.Scalars(run, tag)]
        for tag in tags["scalars"]
    }
    for run, tags in runs.Runs().items()
}
print(json.dumps(curves))
