"""Rates responses with a transformers classifier, over JSON Lines. `classifier.rs` is the other side."""

import json
import sys
from typing import Any

import torch
import transformers

Json = dict[str, Any]


class Classifier:
    def __init__(self, order: Json) -> None:
        torch.set_num_threads(order["threads"])
        trust = {"trust_remote_code": order["trust_remote_code"]}
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(order["folder"], **trust)
        model, found = transformers.AutoModelForSequenceClassification.from_pretrained(
            order["folder"], dtype=order["dtype"], output_loading_info=True, **trust
        )
        if found["missing_keys"]:
            raise ValueError(f"it lacks the tensor {min(found['missing_keys'])}")
        if model.config.num_labels > 2:
            raise ValueError(f"it has {model.config.num_labels} labels, and one or two are needed")
        self.model = model.to("cuda" if order["wants_gpu"] and torch.cuda.is_available() else "cpu")
        positions = getattr(model.config, "max_position_embeddings", sys.maxsize)
        self.context = min(positions, self.tokenizer.model_max_length)

    def ids(self, asked: Json) -> Any:
        if "messages" in asked and self.tokenizer.chat_template:
            return self.tokenizer.apply_chat_template(
                asked["messages"], tools=asked["tools"] or None, return_dict=False
            )
        return self.tokenizer(asked["text"])["input_ids"]

    def rate(self, asked: Json) -> float | None:
        """Each text goes in alone, so that its score does not depend on the others."""
        ids = self.ids(asked)
        if len(ids) > self.context:
            return None
        return float(self.model(torch.tensor([ids], device=self.model.device)).logits[0, -1])


def main() -> None:
    replies, sys.stdout = sys.stdout, sys.stderr
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    classifier = None
    for line in sys.stdin.buffer:
        request = json.loads(line)
        try:
            classifier = classifier or Classifier(request)
            reply: Json = {"scores": [classifier.rate(asked) for asked in request["rows"]]}
        except Exception as error:  # noqa: BLE001
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps({"id": request["id"], **reply}), file=replies, flush=True)


if __name__ == "__main__":
    main()
