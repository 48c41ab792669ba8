"""Log-probabilities and adapter gradients from transformers with PEFT, for the GPU kit.

    peer_gradients.py FOLDER reference MODEL DEVICE
    peer_gradients.py FOLDER compare ADAPTER

The first reads FOLDER/rows.jsonl, writes a random adapter to FOLDER/start, and keeps its
values in float32. The second holds hone's FOLDER/scores.jsonl and ADAPTER to them.
Both print gaps: the largest in a log-probability, and relative L2 in the gradient.
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace as Job
from typing import Any

import peer_torch as peer
import torch
from common import Row, json_values
from peft import get_peft_model_state_dict
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

WEIGHTS = "adapter_model.safetensors"
LOG_PROBS = "log_probs"  # beside the gradients, which have the adapter's names

Values = dict[str, Any]


def evaluate(job: Job, dtype: str, start: Path, rows: list[list[int]]) -> Values:
    """The loss is SFT's: one mean over the tokens after each row's marker of a reply."""
    model = peer.load(job, dtype)
    if start.exists():
        model = peer.with_adapter(model, str(start))
    else:
        model = peer.with_adapter(model)
        for name, weight in model.named_parameters():
            if "lora_B" in name:  # or A's gradient would be zero
                torch.nn.init.normal_(weight, std=0.01)
        model.save_pretrained(start)
    peer.set_recomputation(model, True)
    firsts = [ids.index(job.marker) for ids in rows]
    trained = sum(len(ids) - 1 - first for ids, first in zip(rows, firsts, strict=True))
    scored = []
    for row, first in zip(rows, firsts, strict=True):
        ids = torch.tensor(row, device=job.device)
        logits = model(input_ids=ids[None, :-1], use_cache=False).logits[0]
        log_probs = logits.float().log_softmax(-1).gather(1, ids[1:, None])[:, 0]
        (-log_probs[first:].sum() / trained).backward()
        scored.append(log_probs.detach())
    grads = {n: w.grad for n, w in model.named_parameters() if w.requires_grad}
    values = get_peft_model_state_dict(model, grads) | {LOG_PROBS: torch.cat(scored)}
    return {name: value.float().cpu() for name, value in values.items()}


def gaps(got: Values, want: Values) -> Row:
    assert got.keys() == want.keys(), sorted(got.keys() ^ want.keys())[:4]
    names = [name for name in want if name != LOG_PROBS]
    off = torch.stack([(got[name] - want[name]).double().norm() for name in names])
    size = torch.stack([want[name].double().norm() for name in names])
    return {
        "tokens": len(want[LOG_PROBS]),
        "log_prob": (got[LOG_PROBS] - want[LOG_PROBS]).abs().max().item(),
        "gradient": (off.norm() / size.norm()).item(),
        "worst_gradient": (off / size).max().item(),
    }


def reference(folder: Path, model: str, device: str) -> Row:
    torch.manual_seed(1)
    torch.backends.cudnn.allow_tf32 = False  # the convolution would use it
    tokenizer = AutoTokenizer.from_pretrained(model)
    chats = [
        row["messages"] for row in json_values((folder / "rows.jsonl").read_text())
    ]
    rows = tokenizer.apply_chat_template(chats, return_dict=False)
    marker = tokenizer.convert_tokens_to_ids("<|assistant|>")
    job = Job(model=model, device=device, marker=marker)
    exact = evaluate(job, "float32", folder / "start", rows)
    save_file(exact, folder / "reference.safetensors")
    peer.reset_peak(job)
    return gaps(evaluate(job, "bfloat16", folder / "start", rows), exact)


def compare(folder: Path, adapter: str) -> Row:
    """The adapter has taken one step of AdamW from the start, with rate and eps of 1."""
    start, after = (
        load_file(folder / "start" / WEIGHTS),
        load_file(Path(adapter, WEIGHTS)),
    )
    moved = {name: start[name].double() - value for name, value in after.items()}
    got = {name: step / (1 - step.abs()) for name, step in moved.items()}
    scores = json_values((folder / "scores.jsonl").read_text())
    got[LOG_PROBS] = torch.cat([torch.tensor(row["logprobs"]) for row in scores])
    return gaps(got, load_file(folder / "reference.safetensors"))


if __name__ == "__main__":
    folder, mode, *rest = sys.argv[1:]
    work: Any = {"reference": reference, "compare": compare}[mode]
    print(json.dumps(work(Path(folder), *rest)))
