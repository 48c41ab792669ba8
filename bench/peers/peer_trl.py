"""The side of TRL's GRPOTrainer, with or without colocated vLLM. compare.py runs it.

Its first step warms up on short prompts, and trains on the samples that hone drew for
them. The path through vLLM has never run: it follows the source of the pinned TRL.
"""

import random
import tempfile
from collections.abc import Callable
from types import SimpleNamespace as Job
from typing import Any

import peer_torch as peer
import torch
from common import RATE, Timing
from datasets import Dataset
from transformers import AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer


def configure(job: Job, folder: str, steps: int) -> Any:
    """The objective is hone's default, and TRL does no work that it can leave out."""
    settings = job.settings
    return GRPOConfig(
        output_dir=folder,
        max_steps=steps,
        per_device_train_batch_size=settings["micro_batch"],
        gradient_accumulation_steps=job.prompts
        * job.samples
        // settings["micro_batch"],
        gradient_checkpointing=settings["recompute"],
        bf16=settings["dtype"] == "bfloat16",
        use_cpu=job.device == "cpu",
        learning_rate=RATE,
        lr_scheduler_type="constant",
        loss_type="dapo",
        scale_rewards="none",
        num_generations=job.samples,
        max_completion_length=job.new_tokens,
        shuffle_dataset=False,
        use_vllm=job.vllm,
        vllm_mode="colocate",
        vllm_gpu_memory_utilization=job.vllm_share,
        vllm_max_model_length=job.prompt_tokens + job.new_tokens,
        vllm_importance_sampling_correction=False,  # it costs a forward pass
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )


def with_lengths(
    generate: Callable[..., Any], lengths: list[int]
) -> Callable[..., Any]:
    """Make vLLM's generate give each prompt its own length. TRL has one for all."""

    def uneven(prompts: list[Any], sampling_params: Any, **rest: Any) -> Any:
        each = [sampling_params.clone() for _ in prompts]
        for params, length in zip(each, lengths, strict=True):
            params.max_tokens, params.ignore_eos = length, True
        return generate(prompts, sampling_params=each, **rest)

    return uneven


def fix_samples(job: Job, trainer: Any, first: list[list[int]] | None) -> None:
    """Give samples the lengths of hone's, and those of the first step its very ids."""
    sample, full = trainer._generate_single_turn, job.lengths
    lengths: list[int] = []
    if job.vllm:
        llm = trainer.vllm_generation.llm
        llm.generate = with_lengths(llm.generate, lengths)

    def fixed(prompts: list[list[int]], *rest: Any) -> Any:
        warming = trainer.state.global_step == 0
        assert warming or {len(prompt) for prompt in prompts} == {job.prompt_tokens}
        lengths[:] = [2 if warming else n for n in full for _ in range(job.samples)]
        if not job.vllm:
            config = trainer.generation_config
            config.min_new_tokens = config.max_new_tokens = max(lengths)
        drawn, _, _ = sample(prompts, *rest)
        drawn = [list(ids[:n]) for ids, n in zip(drawn, lengths, strict=True)]
        assert [len(ids) for ids in drawn] == lengths
        return first if warming and first else drawn, None, None

    trainer._generate_single_turn = fixed


def grpo(job: Job) -> Timing:
    on_gpu, replay = job.device == "cuda", getattr(job, "replay", None)
    if job.vllm:  # the trial must leave vLLM its share
        torch.cuda.set_per_process_memory_fraction(0.95 - job.vllm_share)
    rows, tokens = job.prompts * job.samples, job.prompt_tokens + job.new_tokens
    peer.choose_training(job, rows, tokens, job.new_tokens)
    peer.reset_peak(job)
    if job.vllm:
        torch.cuda.set_per_process_memory_fraction(1.0)

    tokenizer = AutoTokenizer.from_pretrained(job.model)
    warm_ups = 2 if on_gpu else 1  # a GPU also needs a step of the real shapes
    short = replay["prompts"] if replay else [text[:16] for text in job.texts]
    prompts = short + job.texts * (warm_ups - 1 + job.steps)
    marks: list[float] = []

    def reward(completions: list[str], **_: Any) -> list[float]:
        if replay and not marks:
            return list(replay["rewards"])
        return [random.random() for _ in completions]

    def end_step(*_: Any, **__: Any) -> None:
        if len(marks) == warm_ups - 1:
            peer.reset_peak(job)
        marks.append(peer.now(job))

    clock: Any = TrainerCallback()
    clock.on_step_end = end_step
    model = peer.load(job, job.settings["dtype"])
    with tempfile.TemporaryDirectory() as folder:
        trainer = GRPOTrainer(
            model=peer.with_adapter(model, job.adapter if replay else None),
            reward_funcs=reward,
            args=configure(job, folder, warm_ups + job.steps),
            train_dataset=Dataset.from_dict({"prompt": prompts}),
            processing_class=tokenizer,
            callbacks=[clock],
        )
        first = tokenizer(replay["replies"])["input_ids"] if replay else None
        fix_samples(job, trainer, first)
        trainer.train()

    seconds = [marks[i] - marks[i - 1] for i in range(warm_ups, len(marks))]
    timing = Timing(seconds, peer.peak_bytes(job), job.settings)
    if replay:
        logged = trainer.state.log_history[0]
        timing.losses, timing.grad_norms = [logged["loss"]], [logged["grad_norm"]]
    return timing


if __name__ == "__main__":
    peer.serve(grpo)
