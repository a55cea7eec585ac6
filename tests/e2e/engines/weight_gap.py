"""How far one model's change from the initial one is from another's, relative to its size."""

import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file


def read(folder):
    files = Path(folder).glob("*.safetensors")
    return {name: it.astype(np.float64) for file in files for name, it in load_file(file).items()}


initial, expected, found = map(read, sys.argv[1:])
assert initial.keys() == expected.keys() == found.keys(), initial.keys() ^ found.keys()


def distance(a, b):
    return sum(((a[name] - b[name]) ** 2).sum() for name in a) ** 0.5


print(distance(found, expected) / distance(expected, initial))
