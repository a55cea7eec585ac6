"""Generates with transformers: token ids in, token ids out. `transformers.rs` is the other side."""

import argparse
import hmac
import json
import math
import os
import queue
import threading
import traceback
from concurrent.futures import Future
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer
from torch import Tensor

Json = dict[str, Any]
Order = tuple[str, Json, Future[Any]]

#: A task's prompts arrive one by one, and should share a batch.
GATHER_SECONDS = 0.05


class Group:
    """Draws all responses to one prompt, from a source of randomness of their own."""

    def __init__(self, request: Json, tokenizer: Tokenizer, device: torch.device) -> None:
        self.request, self.tokenizer = request, tokenizer
        self.random = torch.Generator(device).manual_seed(request["seed"])
        self.samples: list[Json] = [{"ids": [], "log_probs": []} for _ in range(request["count"])]

    def draw(self, logits: Tensor) -> Tensor:
        request = self.request
        log_probs = (logits / request["log_prob_temperature"]).log_softmax(-1)
        if (penalty := request["repetition_penalty"]) != 1:
            is_seen = torch.zeros_like(logits, dtype=torch.bool)
            for row, sample in zip(is_seen, self.samples, strict=True):
                row[request["ids"] + sample["ids"]] = True
            logits = logits.where(
                ~is_seen, torch.where(logits < 0, logits * penalty, logits / penalty)
            )
        if request["temperature"] == 0:
            tokens = logits.argmax(-1, keepdim=True)
        else:
            logits = logits / request["temperature"]
            if request["top_k"]:
                logits = transformers.TopKLogitsWarper(request["top_k"])(None, logits)
            if request["top_p"] < 1:
                logits = transformers.TopPLogitsWarper(request["top_p"])(None, logits)
            tokens = logits.softmax(-1).multinomial(1, generator=self.random)
        drawn = zip(tokens[:, 0].tolist(), log_probs.gather(1, tokens)[:, 0].tolist(), strict=True)
        for sample, (token, log_prob) in zip(self.samples, drawn, strict=True):
            if "is_cut_off" not in sample:
                self.extend(sample, token, log_prob)
        return tokens

    def extend(self, sample: Json, token: int, log_prob: float) -> None:
        sample["ids"].append(token)
        sample["log_probs"].append(log_prob)
        stops = self.request["stop_strings"]
        text = self.tokenizer.decode(sample["ids"], skip_special_tokens=False) if stops else ""
        if token in self.request["end_ids"] or any(stop in text for stop in stops):
            sample["is_cut_off"] = False
        elif len(sample["ids"]) == self.request["max_new_tokens"]:
            sample["is_cut_off"] = True


class Policy:
    """A route is the method of its name. One thread calls them all."""

    def __init__(self, flags: argparse.Namespace) -> None:
        self.flags = flags
        self.device = torch.device(
            "cuda" if flags.wants_gpu and torch.cuda.is_available() else "cpu"
        )
        self.tokenizer = Tokenizer.from_file(os.path.join(flags.model, "tokenizer.json"))
        self.reload({"folder": flags.model})
        self.context = getattr(self.model.config, "max_position_embeddings", math.inf)
        self.sees_padding = not torch.allclose(self._after(0), self._after(3), atol=1e-3)

    def _after(self, padding: int) -> Tensor:
        """The logits of a padded prompt. Some recurrent models ignore the mask that hides padding."""
        ids, mask = torch.tensor([[[padding, padding, 1, 2]], [[0, 0, 1, 1]]], device=self.device)
        options = {"max_new_tokens": 1, "output_logits": True, "return_dict_in_generate": True}
        return self.model.generate(
            input_ids=ids, attention_mask=mask, pad_token_id=0, **options
        ).logits[0]

    def can_batch(self, requests: list[Json]) -> bool:
        """Every row runs for as long as the longest does."""
        lengths = {len(it["ids"]) for it in requests}
        length = max(lengths) + max(it["max_new_tokens"] for it in requests)
        tokens = length * sum(it["count"] for it in requests)
        is_padded = len(lengths) > 1
        fits = length <= self.context and tokens <= self.flags.token_budget
        return bool(fits and not (is_padded and self.sees_padding))

    def reload(self, request: Json) -> None:
        # The old weights make room first.
        self.model: Any = None
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            request["folder"],
            dtype=self.flags.dtype,
            trust_remote_code=self.flags.trust_remote_code,
        ).to(self.device)
        # The logits are computed in 32 bits, as in the trainer. That unties the head.
        if type(head := self.model.get_output_embeddings()) is torch.nn.Linear:
            head.weight = torch.nn.Parameter(head.weight.data)
            head.float().register_forward_pre_hook(lambda _, inputs: inputs[0].float())
        # Nothing of the model's own settings may change what is sampled.
        self.model.generation_config = transformers.GenerationConfig()

    def load_adapter(self, request: Json) -> None:
        import peft

        self.model = peft.PeftModel.from_pretrained(self.model, request["lora_path"]).eval()

    def unload_adapter(self, _request: Json) -> None:
        if hasattr(self.model, "unload"):
            self.model = self.model.unload()

    def sleep(self, _request: Json) -> None:
        self.model.to("cpu")
        torch.cuda.empty_cache()

    def wake(self, _request: Json) -> None:
        self.model.to(self.device)

    def probe(self, request: Json) -> list[float]:
        ids = torch.tensor([request["ids"]], device=self.device)
        log_probs = self.model(input_ids=ids).logits[0, :-1].float().log_softmax(-1)
        return list(log_probs.gather(1, ids[0, 1:, None])[:, 0].tolist())

    def generate(self, requests: list[Json]) -> list[list[Json]]:
        """`generate` keeps whatever cache the model has, and is told each token that was drawn."""
        groups = [Group(request, self.tokenizer, self.device) for request in requests]
        prompts = [it["ids"] for it in requests for _ in range(it["count"])]
        longest = max(map(len, prompts))

        def padded(rows: list[list[int]]) -> Tensor:
            return torch.tensor([[0] * (longest - len(it)) + it for it in rows], device=self.device)

        def force(_ids: Tensor, logits: Tensor) -> Tensor:
            shares = logits.float().split([len(group.samples) for group in groups])
            tokens = torch.cat([group.draw(it) for group, it in zip(groups, shares, strict=True)])
            return torch.zeros_like(logits).scatter_(1, tokens, 1.0)

        def have_ended(*_: Any, **__: Any) -> Tensor:
            ended = ["is_cut_off" in sample for group in groups for sample in group.samples]
            return torch.tensor(ended, device=self.device)

        self.model.generate(
            input_ids=padded(prompts),
            attention_mask=padded([[1] * len(it) for it in prompts]),
            max_new_tokens=max(it["max_new_tokens"] for it in requests),
            pad_token_id=0,
            logits_processor=[force],
            stopping_criteria=[have_ended],
        )
        return [group.samples for group in groups]


def work(policy: Policy, orders: "queue.Queue[Order]") -> None:
    left_over: list[Order] = []
    while True:
        batch = [left_over.pop() if left_over else orders.get()]
        route = batch[0][0]
        while route == "generate" and not left_over:
            try:
                order = orders.get(timeout=GATHER_SECONDS)
            except queue.Empty:
                break
            joins = order[0] == route and policy.can_batch([it[1] for it in (*batch, order)])
            (batch if joins else left_over).append(order)
        requests = [request for _, request, _ in batch]
        try:
            call = getattr(policy, route)
            replies = call(requests) if route == "generate" else [call(requests[0])]
            for (_, _, future), reply in zip(batch, replies, strict=True):
                future.set_result((200, reply))
        except Exception as error:  # noqa: BLE001
            traceback.print_exc()
            for _, _, future in batch:
                future.set_result((500, f"{type(error).__name__}: {error}"))


def listen(address: tuple[str, int], orders: "queue.Queue[Order]") -> None:
    signature = f"Bearer {os.environ['REROLL_SERVER_KEY']}".encode()

    class Handler(BaseHTTPRequestHandler):
        def answer(self, status: int, reply: Any) -> None:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def do_GET(self) -> None:
            self.answer(200, None)

        def do_POST(self) -> None:
            if not hmac.compare_digest(self.headers.get("Authorization", "").encode(), signature):
                return self.answer(401, "the key is wrong")
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            future: Future[Any] = Future()
            orders.put((self.path.removeprefix("/"), request, future))
            return self.answer(*future.result())

        def log_message(self, *_: Any) -> None:
            pass

    ThreadingHTTPServer.request_queue_size = 1024
    threading.Thread(
        target=ThreadingHTTPServer(address, Handler).serve_forever, daemon=True
    ).start()


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("model", "dtype", "host"):
        parser.add_argument(f"--{name}")
    for name in ("port", "token-budget", "threads"):
        parser.add_argument(f"--{name}", type=int)
    for name in ("wants-gpu", "trust-remote-code"):
        parser.add_argument(f"--{name}", action="store_true")
    flags = parser.parse_args()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    torch.set_num_threads(flags.threads)
    # cuDNN's attention makes a plan for each new shape, and every token brings one.
    torch.backends.cuda.enable_cudnn_sdp(False)
    policy = Policy(flags)
    orders: queue.Queue[Order] = queue.Queue()
    listen((flags.host, flags.port), orders)
    work(policy, orders)


if __name__ == "__main__":
    main()
