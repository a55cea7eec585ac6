"""Write the end-to-end tests' model and data into tests/fixtures.

The model is a two-layer Llama that answers "What is a + b?" with a number and stops. It is
taught a wrong answer more often than the right one, so that a group of samples has mixed rewards.
It has seen the validation questions too: they test plumbing, not generalisation.

Usage: python3 ops/make/tiny_model.py    (needs torch and transformers)
"""

import json
import random
from dataclasses import dataclass
from pathlib import Path

import tokenizers
import torch
import transformers

FIXTURES = Path(__file__).resolve().parents[2] / "tests" / "fixtures"
PAD, START, END = "<|endoftext|>", "<|im_start|>", "<|im_end|>"
CHATML = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
ERRORS = {0: 0.4, -1: 0.2, 1: 0.2, -2: 0.1, 2: 0.1}
TRAIN_ROWS_PER_TAG = 30
VALIDATION_ROWS_PER_TAG = 6
STEPS = 900
BATCH_SIZE = 48
IGNORED_LABEL = -100


@dataclass(frozen=True)
class Problem:
    tag: str
    a: int
    b: int

    @property
    def question(self) -> str:
        return f"What is {self.a} {'+' if self.tag == 'sum' else '-'} {self.b}?"

    @property
    def answer(self) -> int:
        return self.a + self.b if self.tag == "sum" else self.a - self.b

    @property
    def prompt(self) -> str:
        return f"{START}user\n{self.question}{END}\n{START}assistant\n"

    def row(self) -> str:
        columns = {
            "id": f"{self.tag}-{self.a}-{self.b}",
            "messages": [{"role": "user", "content": self.question}],
            "ground_truth": str(self.answer),
            "tag": self.tag,
        }
        return json.dumps(columns) + "\n"


def split_problems(rng: random.Random) -> tuple[list[Problem], list[Problem]]:
    sums = [Problem("sum", a, b) for a in range(1, 10) for b in range(1, 10)]
    differences = [Problem("difference", a, b) for a in range(2, 10) for b in range(1, a)]
    count = TRAIN_ROWS_PER_TAG + VALIDATION_ROWS_PER_TAG
    pairs = zip(rng.sample(sums, count), rng.sample(differences, count), strict=True)
    problems = [problem for pair in pairs for problem in pair]
    return problems[: 2 * TRAIN_ROWS_PER_TAG], problems[2 * TRAIN_ROWS_PER_TAG :]


def make_tokenizer(problems: list[Problem]) -> tokenizers.Tokenizer:
    """Byte-level, so that any text has ids; each digit is one token."""
    splitters = tokenizers.pre_tokenizers
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = splitters.Sequence(
        [splitters.Digits(individual_digits=True), splitters.ByteLevel(add_prefix_space=False)]
    )
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        special_tokens=[PAD, START, END],
        initial_alphabet=splitters.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = [f"user\n{problem.question}\nassistant\n" for problem in problems]
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


def make_model(tokenizer: tokenizers.Tokenizer) -> transformers.LlamaForCausalLM:
    config = transformers.LlamaConfig.from_dict(
        {
            "vocab_size": tokenizer.get_vocab_size(),
            "hidden_size": 48,
            "intermediate_size": 96,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "max_position_embeddings": 512,
            "tie_word_embeddings": True,
            "initializer_range": 0.1,
            "bos_token_id": tokenizer.token_to_id(START),
            "eos_token_id": tokenizer.token_to_id(END),
            "pad_token_id": tokenizer.token_to_id(PAD),
        }
    )
    return transformers.LlamaForCausalLM(config)


def make_batch(
    tokenizer: tokenizers.Tokenizer, examples: list[tuple[Problem, int]]
) -> dict[str, torch.Tensor]:
    """Padding goes on the right, where causal attention never sees it."""
    inputs, labels = [], []
    for problem, answer in examples:
        prompt = tokenizer.encode(problem.prompt).ids
        response = tokenizer.encode(f"{answer}{END}").ids
        inputs.append(torch.tensor(prompt + response))
        labels.append(torch.tensor([IGNORED_LABEL] * len(prompt) + response))
    pad = torch.nn.utils.rnn.pad_sequence
    return {
        "input_ids": pad(inputs, batch_first=True),
        "labels": pad(labels, batch_first=True, padding_value=IGNORED_LABEL),
    }


def train(
    model: torch.nn.Module,
    tokenizer: tokenizers.Tokenizer,
    problems: list[Problem],
    rng: random.Random,
) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, STEPS, pct_start=0.1)
    for _ in range(STEPS):
        chosen = rng.choices(problems, k=BATCH_SIZE)
        errors = rng.choices(list(ERRORS), list(ERRORS.values()), k=BATCH_SIZE)
        examples = [(p, abs(p.answer + error)) for p, error in zip(chosen, errors, strict=True)]
        optimizer.zero_grad()
        model(**make_batch(tokenizer, examples)).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()


def accuracy(
    model: torch.nn.Module, tokenizer: tokenizers.Tokenizer, problems: list[Problem]
) -> float:
    """The mean probability, at temperature 1, of the right answer followed by the end token."""
    total = 0.0
    for problem in problems:
        batch = make_batch(tokenizer, [(problem, problem.answer)])
        tokens = (batch["labels"] != IGNORED_LABEL).sum()
        total += torch.exp(-model(**batch).loss * tokens).item()
    return total / len(problems)


def main() -> None:
    rng = random.Random(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    training, validation = split_problems(rng)
    tokenizer = make_tokenizer(training)
    model = make_model(tokenizer)
    train(model, tokenizer, training + validation, rng)

    folder = FIXTURES / "tiny-chat"
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": START,
        "eos_token": END,
        "pad_token": PAD,
        "chat_template": CHATML,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n")
    for name, problems in (("train", training), ("validation", validation)):
        (FIXTURES / f"tiny-{name}.jsonl").write_text("".join(map(Problem.row, problems)))
        print(f"{name} accuracy: {accuracy(model, tokenizer, problems):.2f}")


if __name__ == "__main__":
    main()
