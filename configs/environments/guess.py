"""An environment of your own: find a digit, told after each guess which way it lies."""

import random
import re
from typing import Any


class Env:
    def __init__(self, largest: int = 9) -> None:
        self.largest = largest
        self.secret = 0

    def reset(self, seed: int) -> tuple[str, dict[str, Any]]:
        self.secret = random.Random(seed).randint(1, self.largest)
        return f"Guess my number, from 1 to {self.largest}.", {}

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        guess = int(found[0]) if (found := re.search(r"\d", action)) else 0
        won = guess == self.secret
        hint = "Right." if won else "Higher." if guess < self.secret else "Lower."
        return hint, float(won), won, False, {"metrics": {"success": won}}
