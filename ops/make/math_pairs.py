"""Rewrite the ground truths of data files into equal and unequal answers, one JSON line a pair.

SymPy reads each ground truth and prints the rewrites, so the labels owe nothing to reroll.
Ground truths that it does not read as one finite value are left out.
"""

import argparse
import json
import random
import re
from collections.abc import Iterator
from pathlib import Path

import sympy
from latex2sympy2_extended import latex2sympy

# Units, bases, lists, words and unknown functions, which SymPy reads as something else.
NOT_A_VALUE = re.compile(
    r"[,_%$'=<>:A-Z]|\\(?:text|mbox|math|circ|pm|dim|chi|aleph)|(?<![\\a-z])[a-z]{3}|\b[fgh]\("
)
WRAPPERS = [
    "The answer is $\\boxed{@}$.",
    "<think>Perhaps $\\boxed{0}$?</think>\n\\[\n\\boxed{@}\n\\]",
    "At first I got $\\boxed{1}$, but it is \\(\\boxed{@}\\).\n\nThat took 3 steps.",
    "Collect the 2 terms.\n\nThe final answer is $@$.",
]


def golds_of(path: Path) -> Iterator[str]:
    for line in path.read_text().splitlines():
        row = json.loads(line)
        yield row.get("ground_truth") or row.get("gold") or row["answer"].split("#### ")[-1]


def value_of(gold: str) -> sympy.Expr | None:
    if re.fullmatch(r"-?[\d,]*\.?\d+", gold) and not re.search(r",\d{0,2}(?!\d)", gold):
        return sympy.Rational(gold.replace(",", ""))
    if NOT_A_VALUE.search(gold):
        return None
    try:
        value = latex2sympy(gold)
    except Exception:  # noqa: BLE001 - the parser raises no narrower class
        return None
    if not isinstance(value, sympy.Expr) or value.has(sympy.oo, -sympy.oo, sympy.Float):
        return None
    constants = {"i": sympy.I, "e": sympy.E}
    return value.subs({s: constants.get(s.name, s) for s in value.free_symbols}).doit()


def spellings(value: sympy.Expr) -> list[str]:
    forms = [value, sympy.expand(value), sympy.together(value)]
    texts = [sympy.latex(form) for form in forms]
    texts.append(sympy.latex(value, mul_symbol="dot", order="rev-lex", ln_notation=True))
    texts.append(sympy.latex(value, fold_short_frac=True, fold_frac_powers=True))
    texts.append(str(value))
    if value.is_Rational:
        texts.append(rf"\dfrac{{{value.p * 7}}}{{{value.q * 7}}}")
    if value.is_Integer:
        texts += [f"{value.p:,}".replace(",", "{,}"), f"{value}.00", f"z = {value}"]
    return sorted(set(texts))


def pairs_of(gold: str, value: sympy.Expr, rng: random.Random) -> Iterator[dict[str, object]]:
    # A decimal ground truth may be rounded, so a tiny change to it is no error.
    changed = [value + 1, value + (2 if "." in gold else sympy.Rational(1, 10**8))]
    if value != 0:
        changed += [-value, 2 * value, value * sympy.pi]
    equal = spellings(value)
    count = min(len(equal), 1 if value.is_Integer else 4)
    answers = [(text, True) for text in rng.sample(equal, count)]
    answers += [(rng.choice(spellings(other)), False) for other in rng.choices(changed, k=count)]
    for text, expected in answers:
        response = rng.choice(WRAPPERS).replace("@", text)
        yield {"gold": gold, "response": response, "expected": expected}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--without", type=Path, help="pairs whose ground truths are left out")
    args = parser.parse_args()
    golds = {gold for path in args.files for gold in golds_of(path)}
    golds -= set(golds_of(args.without)) if args.without else set()
    rng = random.Random(0)
    for gold in sorted(golds):
        if (value := value_of(gold)) is not None:
            for pair in pairs_of(gold, value, rng):
                print(json.dumps(pair))


if __name__ == "__main__":
    main()
