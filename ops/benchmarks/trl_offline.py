"""Train TRL's SFTTrainer or DPOTrainer on given batches, and print losses and times as JSON.

Usage: trl_offline.py JOB.json, which offline.py writes. Rows are taken in their order.
"""

import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer


class Recorder(TrainerCallback):
    def __init__(self) -> None:
        self.started = 0.0
        self.seconds: list[float] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.started = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds.append(time.perf_counter() - self.started)


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_text())
    torch.set_num_threads(job["threads"])
    is_dpo, recorder = job["pipeline"] == "dpo", Recorder()
    with tempfile.TemporaryDirectory() as output_dir, contextlib.redirect_stdout(sys.stderr):
        config = (DPOConfig if is_dpo else SFTConfig)(
            output_dir=output_dir,
            use_cpu=True,
            bf16=False,
            model_init_kwargs={"dtype": torch.float32, "attn_implementation": "sdpa"},
            activation_checkpointing=False,
            pad_to_multiple_of=None,
            # This packs a micro-batch's rows into one sequence. `packing` would regroup the steps.
            padding_free=job["is_packed"],
            optim="adamw_torch_fused",
            learning_rate=job["rate"],
            lr_scheduler_type="constant",
            per_device_train_batch_size=job["micro_batch"],
            gradient_accumulation_steps=job["batch"] // job["micro_batch"],
            train_sampling_strategy="sequential",
            num_train_epochs=1,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = (DPOTrainer if is_dpo else SFTTrainer)(
            model=job["model"],
            args=config,
            train_dataset=Dataset.from_list(job["rows"]),
            callbacks=[recorder],
        )
        trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    print(json.dumps({"losses": losses, "seconds": recorder.seconds}))


if __name__ == "__main__":
    main()
