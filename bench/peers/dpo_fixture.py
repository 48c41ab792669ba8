"""Write TRL's DPO loss and gradients on the tiny models, for the tests in rl."""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
import trl
from datasets import Dataset
from peft import PeftModel
from safetensors.torch import save_file
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
)

FIXTURES = Path(__file__).parents[2] / "testdata" / "fixtures"
BETA = 0.25


def write(family: str, loader: Any) -> None:
    """The policy is the fixture's adapter, and the reference is the base model."""
    folder = FIXTURES / family
    lines = (FIXTURES / "dpo_pairs.jsonl").read_text(encoding="utf-8").splitlines()
    tokenizer: Any = AutoTokenizer.from_pretrained(folder / "model")
    tokenizer.pad_token = tokenizer.eos_token
    # TRL would train the newline after the last turn, which no model ever samples.
    tokenizer.chat_template = tokenizer.chat_template.replace(
        '"<|im_end|>\\n"',
        '"<|im_end|>" ~ ("" if loop.last and not add_generation_prompt else "\\n")',
    )
    base, reference = (
        loader.from_pretrained(folder / "model", dtype=torch.float32) for _ in range(2)
    )
    policy = PeftModel.from_pretrained(base, folder / "adapter", is_trainable=True)
    with tempfile.TemporaryDirectory() as scratch:
        trainer: Any = trl.DPOTrainer(
            model=policy,
            ref_model=reference,
            args=trl.DPOConfig(
                scratch,
                beta=BETA,
                use_cpu=True,
                bf16=False,
                gradient_checkpointing=False,
                report_to="none",
            ),
            train_dataset=Dataset.from_list([json.loads(line) for line in lines]),
            processing_class=tokenizer,
        )
        batch = trainer.data_collator(list(trainer.train_dataset))
        loss = trainer.compute_loss(policy.train(), batch)
    loss.backward()
    gradients = {
        name.replace(".default", ""): weight.grad
        for name, weight in policy.named_parameters()
        if weight.grad is not None
    }
    logged = {name: values[-1] for name, values in trainer._metrics["train"].items()}
    facts = {
        "trl": trl.__version__,
        "beta": BETA,
        "loss": loss.item(),
        "chosen_reward": logged["rewards/chosen"],
        "rejected_reward": logged["rewards/rejected"],
        "margin": logged["rewards/margins"],
        "accuracy": logged["rewards/accuracies"],
    }
    save_file(gradients, folder / "expected" / "dpo_grads.safetensors")
    (folder / "expected" / "dpo.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    write("llama3", AutoModelForCausalLM)
    write("qwen3_5", AutoModelForImageTextToText)
