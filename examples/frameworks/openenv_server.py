"""An OpenEnv server for `with_openenv.py`: three guesses at a digit. Usage: [PORT]."""

import random
import re
import sys
from typing import Any

import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app


class Guess(Action):
    text: str


class Hint(Observation):
    text: str


class Digit(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    secret = guesses = 0

    def reset(self, seed: int | None = None, episode_id: str | None = None, **_: Any) -> Hint:
        self.secret, self.guesses = random.Random(seed).randint(1, 9), 0
        return Hint(text="Guess my number, from 1 to 9.")

    def step(self, action: Guess, timeout_s: float | None = None, **_: Any) -> Hint:
        self.guesses += 1
        guess = int([0, *re.findall("[0-9]", action.text)][-1])
        is_right = guess == self.secret
        text = "Right." if is_right else "Higher." if guess < self.secret else "Lower."
        return Hint(text=text, reward=float(is_right), done=is_right or self.guesses == 3)

    @property
    def state(self) -> State:
        return State(step_count=self.guesses)


app = create_fastapi_app(Digit, Guess, Hint, max_concurrent_envs=256)
uvicorn.run(app, host="127.0.0.1", port=int(["8001", *sys.argv[1:]][-1]), log_level="critical")
