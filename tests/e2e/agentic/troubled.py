"""An environment with faults on request. It reports as metrics what it was given."""

import os
import time
from pathlib import Path


class Env:
    def __init__(self, fault=None, marks=None, tools=False, asks=False, token=None):
        self.fault, self.marks, self.tools, self.asks, self.token = fault, marks, tools, asks, token
        self.turn = 0

    def reset(self, seed):
        self.seed = seed
        print("chatter that must not disturb the protocol")
        return "What is 1 + 2?", {"tools": [{"name": "add"}] if self.tools else None}

    def is_first_time(self):
        try:
            Path(self.marks, str(self.seed)).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def step(self, action, tool_calls, judge):
        self.turn += 1
        if self.turn == 2 and self.fault and (not self.marks or self.is_first_time()):
            if self.fault == "hang":
                time.sleep(1000)
            if self.fault == "crash":
                os._exit(7)
            raise ValueError("no such luck")
        metrics = {"calls": len(tool_calls), "token": len(self.token or "")}
        if self.asks:
            metrics["judged"] = judge("What is 1 + 2?").strip().isdigit()
        info = {"metrics": metrics, "use_tool": self.tools}
        return "What is 2 + 2?", ord(action[0]) % 3, self.turn == 3, False, info
