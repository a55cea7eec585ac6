"""Count the operator calls for each decoded token on the libtorch backend.

On a GPU each call costs microseconds whatever its size, so their number bounds the speed of decoding.
The model has Qwen3-0.6B's layers at a small width, and runs on libtorch's CPU device.

Usage: operators.py REROLL...
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch
import transformers

HERE = Path(__file__).resolve().parent
TOKENIZER = HERE.parents[1] / "tests/fixtures/tiny-chat"
LAYERS = 28
LENGTHS = (8, 24)
#: These only describe memory, and launch nothing on a GPU.
VIEWS = {
    *("narrow", "view", "split", "split_with_sizes", "chunk", "transpose", "unsqueeze"),
    *("as_strided", "expand", "to", "contiguous"),
}


def write_model(folder: Path) -> None:
    shutil.copytree(TOKENIZER, folder)
    vocabulary = json.loads((folder / "config.json").read_text())["vocab_size"]
    sizes = {"hidden_size": 64, "intermediate_size": 192, "head_dim": 16}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.Qwen3Config(
        vocab_size=vocabulary, num_hidden_layers=LAYERS, eos_token_id=2, **sizes, **heads
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)


def build_counter(library: Path) -> None:
    libtorch = Path(os.environ["LIBTORCH"])
    linking = [f"-L{libtorch}/lib", f"-Wl,-rpath,{libtorch}/lib", "-ltorch_cpu", "-lc10"]
    compiling = ["c++", "-std=c++17", "-shared", "-fPIC", f"-I{libtorch}/include"]
    subprocess.run([*compiling, HERE / "operators.cpp", "-o", library, *linking], check=True)


def count(reroll: str, scratch: Path, tokens: int) -> Counter[str]:
    names = scratch / "names"
    names.unlink(missing_ok=True)
    variables = {
        "REROLL_DEVICE": "cpu",
        "LD_PRELOAD": f"{scratch}/count.so",
        "OPERATORS": str(names),
    }
    options = ["--temperature=1", "--seed=0", f"--max-tokens={tokens}"]
    command = [reroll, "chat", str(scratch / "model"), *options]
    subprocess.run(
        command, input=b"Hi", env=os.environ | variables, capture_output=True, check=True
    )
    calls = Counter(name.removeprefix("aten::") for name in names.read_text().splitlines())
    return calls


def main() -> None:
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_model(scratch / "model")
        build_counter(scratch / "count.so")
        for reroll in sys.argv[1:]:
            short, long = (count(reroll, scratch, tokens) for tokens in LENGTHS)
            each = {
                name: calls / (LENGTHS[1] - LENGTHS[0]) for name, calls in (long - short).items()
            }
            if each.get("scaled_dot_product_attention") != LAYERS:
                sys.exit("a reply ended before its limit")
            computing = sum(calls for name, calls in each.items() if name not in VIEWS)
            print(
                f"{reroll}: {sum(each.values()):.0f} calls a token, {computing:.0f} of them no views"
            )
            ranked = sorted(each.items(), key=lambda it: -it[1])
            print(
                "  " + ", ".join(f"{name} {calls:.0f}" for name, calls in ranked if calls >= LAYERS)
            )


if __name__ == "__main__":
    main()
