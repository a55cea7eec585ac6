"""Starts and reads runs of reroll. Every call is a command of the program in this package."""

from ._program import RerollError
from ._run import Run, runs
from ._train import train

__all__ = ["RerollError", "Run", "runs", "train"]
