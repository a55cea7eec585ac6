"""Draws the docs' curves. It needs matplotlib.

Each line of standard input is one curve: {"name": ..., "x": [...], "y": [...]}.
"""

import argparse
import json
import sys

from matplotlib.figure import Figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["picture", "x_label", "y_label"]:
        parser.add_argument(name)
    args = parser.parse_args()
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.subplots()
    for curve in map(json.loads, sys.stdin):
        axes.plot(curve["x"], curve["y"], marker=".", label=curve["name"])
    axes.set(xlabel=args.x_label, ylabel=args.y_label)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(args.picture, dpi=110)


if __name__ == "__main__":
    main()
