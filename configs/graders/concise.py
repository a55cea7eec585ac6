"""A Python grader: the last number must be right, and shorter is better."""

import re


def grade(response: str, ground_truth: str, finish_reason: str) -> dict[str, float]:
    numbers = re.findall(r"-?\d+", response)
    right = finish_reason != "length" and numbers[-1:] == [ground_truth]
    return {"score": right, "brevity": 1 / (1 + len(response.split()))}
