"""Check `hone export` against PEFT, transformers and llama.cpp, on every tiny model.

The GGUF base models come from llama.cpp's own converter, which needs its source
and the sentencepiece package; without --llama-source, llama.cpp is left out.
The exit status is 1 on a difference.
"""

import argparse
import contextlib
import json
import os
import runpy
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from common import Row, run_hone, table_head, table_row, write_rows
from parity import TOLERANCE, log_probs
from peft import (
    AutoPeftModel,
    AutoPeftModelForCausalLM,
    PeftModel,
    get_peft_model_state_dict,
)
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

FIXTURES = Path(__file__).parents[2] / "testdata" / "fixtures"
# Each family's name for its way of splitting text, which the converter finds by a hash.
FAMILIES = {
    "qwen3_5": "qwen35",
    "qwen3": "qwen2",
    "qwen2": "qwen2",
    "llama": "smollm",
    "llama3": "llama-bpe",
}
TURNS = [
    ("When do tulips go in?", "They go in before the first frost of the year."),
    ("Is mint easy to grow?", "It is so easy that you should keep it in a pot."),
]
NEW_TOKENS = 24


class Trial:
    """A short run on one family, in a folder of its own."""

    def __init__(self, args: argparse.Namespace, family: str, folder: Path) -> None:
        self.args, self.family, self.folder = args, family, folder
        self.model = FIXTURES / family / "model"
        self.cells: list[str] = []
        self.ok = True
        rows = [
            {
                "messages": [
                    {"role": "system", "content": "Answer in one sentence."},
                    {"role": "user", "content": question},
                    {"role": "assistant", "content": answer},
                ]
            }
            for question, answer in TURNS
        ]
        self.rows = write_rows(folder / "train.jsonl", rows)
        # Enough steps to write valid text, since llama.cpp refuses to return any other.
        (folder / "config.toml").write_text(
            f"name = '{family}'\nmethod = 'sft'\nmodel = '{self.model}'\n"
            f"adapter = '{FIXTURES / family / 'adapter'}'\n"
            "device = 'cpu'\nprecision = 'f32'\n[data]\ntrain = 'train.jsonl'\n"
            "[train]\nmax_steps = 30\nglobal_batch_size = 2\nlearning_rate = 4e-3\n"
        )
        run_hone(args.hone, "train", folder / "config.toml")
        self.flags = ["--adapter", family, "--precision", "f32"]
        self.scored = run_hone(args.hone, "score", *self.flags, self.rows)

    def note(self, cell: str, ok: bool) -> None:
        self.cells.append(cell if ok else f"FAILED: {cell}")
        self.ok &= ok

    def export(self, name: str, *flags: str) -> Row:
        target = self.folder / name
        return dict(
            run_hone(self.args.hone, "export", self.family, "-o", target, *flags)[0]
        )

    def load(self, folder: str | Path, dtype: str = "float32") -> Any:
        vision = self.family == "qwen3_5"
        loader: Any = AutoModelForImageTextToText if vision else AutoModelForCausalLM
        return loader.from_pretrained(folder, dtype=dtype)

    def gaps(self, model: Any) -> Any:
        parts = [
            log_probs(model, row["ids"]) - torch.tensor(row["logprobs"])
            for row in self.scored
        ]
        return torch.cat(parts).abs()

    def check_transformers(self, adapter: str) -> None:
        base = self.load(self.model)
        effect = self.gaps(base).mean()
        self.note(f"{effect:.2f}", effect > 100 * TOLERANCE)

        adapted = PeftModel.from_pretrained(base, adapter)
        stored = load_file(Path(adapter) / "adapter_model.safetensors")
        loaded = get_peft_model_state_dict(adapted, save_embedding_layers=False)
        used = sum(k in loaded and loaded[k].equal(v) for k, v in stored.items())
        self.note(f"{used} of {len(stored)}", used == len(stored) == len(loaded))
        gap = self.gaps(adapted).max()
        self.note(f"{gap:.0e}", gap <= TOLERANCE)

        exact = self.export("exact", "--merged", "--float32")
        gap = self.gaps(self.load(exact["path"], dtype="auto")).max()
        self.note(f"{gap:.0e}", gap <= TOLERANCE)
        merged = self.load(self.export("rounded", "--merged")["path"])
        gap = self.gaps(merged).mean()
        self.note(f"{gap:.3f}", gap < effect / 20)

        row = self.scored[0]
        first = row["mask"].index(1) + 1
        reply = row["ids"][first : first + sum(row["mask"])]
        prompt = torch.tensor([row["ids"][:first]])
        written = merged.generate(
            prompt, do_sample=False, max_new_tokens=2 * len(reply)
        )
        self.note("yes", written[0, first:].tolist() == reply)

    def loaders(self) -> dict[str, Callable[[str], Any]]:
        """Return the usual ways to load an adapter's folder."""
        f32 = {"dtype": torch.float32}

        def ways(auto: Any) -> dict[str, Callable[[str], Any]]:
            def attach(folder: str) -> Any:
                model = auto.from_pretrained(self.model, **f32)
                model.load_adapter(folder)
                return model

            return {
                f"{auto.__name__} with PeftModel": lambda d: PeftModel.from_pretrained(
                    auto.from_pretrained(self.model, **f32), d
                ),
                f"{auto.__name__} with load_adapter": attach,
                f"{auto.__name__} alone": lambda d: auto.from_pretrained(d, **f32),
            }

        return {
            **ways(AutoModelForCausalLM),
            **ways(AutoModelForImageTextToText),
            "AutoPeftModel": lambda d: AutoPeftModel.from_pretrained(d, **f32),
            "AutoPeftModelForCausalLM": lambda d: (
                AutoPeftModelForCausalLM.from_pretrained(d, **f32)
            ),
        }

    def check_loaders(self, export: str) -> list[str]:
        """Require each loader to apply the adapter or to raise, wherever it came from."""
        download = self.folder / "download"
        run_hone(self.args.hone, "runs", "download", self.family, "-o", download)
        own = run_hone(self.args.hone, "runs", "status", self.family)[0]["adapter"]
        lines = []
        for name, load in self.loaders().items():
            outcomes = []
            for folder in (export, own, str(download)):
                try:
                    applied = self.gaps(load(folder)).max() <= TOLERANCE
                    outcomes.append("applies" if applied else "FAILED: ignores")
                    self.ok &= bool(applied)
                except ValueError:
                    outcomes.append("raises")
            lines.append(table_row(self.family, name, *outcomes))
        return lines

    def convert(self, target: Path) -> None:
        from conversion.base import TextModel

        TextModel.get_vocab_base_pre = lambda *_: FAMILIES[self.family]
        # The converter seeks Llama 3's original length outside rope_scaling, and
        # otherwise takes that of the published models, which is not the fixture's.
        copy = Path(shutil.copytree(self.model, self.folder / "base"))
        config = json.loads((copy / "config.json").read_bytes())
        if scaling := config.get("rope_scaling"):
            key = "original_max_position_embeddings"
            (copy / "config.json").write_text(json.dumps(config | {key: scaling[key]}))
        script = str(self.args.llama_source / "convert_hf_to_gguf.py")
        sys.argv = [script, str(copy), "--outtype=f32", f"--outfile={target}"]
        sys.argv += ["--no-mtp"] if self.family == "qwen3_5" else []
        runpy.run_path(script, run_name="__main__")

    @contextlib.contextmanager
    def serve(self, export: Row, adapter: bool) -> Iterator[str]:
        """Run the command that the export gives, at full precision, on a free port."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        given = export["commands"]["llama.cpp"]
        given = given if adapter else given.replace("--lora adapter.gguf", "")
        command = [self.args.llama_server, *shlex.split(given)[1:]]
        command += f"--port {port} -t 1 -c 512 -np 1 -ctk f32 -ctv f32 -fa off".split()
        with (
            (self.folder / "server.log").open("w") as log,
            subprocess.Popen(
                command, cwd=export["path"], stdout=log, stderr=log
            ) as server,
        ):
            try:
                url = f"http://127.0.0.1:{port}"
                while not is_up(url):
                    if server.poll() is not None:
                        raise SystemExit(Path(log.name).read_text(errors="replace"))
                    time.sleep(0.2)
                yield url
            finally:
                server.terminate()

    def verify(self, url: str) -> Row:
        command = [self.args.hone, "export", self.family, "--verify", url, "--json"]
        done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        return dict(json.loads(done.stdout or "{}"), status=done.returncode)

    def check_llama(self, export: Row) -> None:
        self.convert(Path(export["path"]) / "model.gguf")
        prompts = [row["ids"][: row["mask"].index(1) + 1] for row in self.scored]
        path = write_rows(self.folder / "ids.jsonl", [{"ids": p} for p in prompts])
        greedy = ["--temperature=0", f"--max-new-tokens={NEW_TOKENS}"]
        ours = run_hone(self.args.hone, "generate", *self.flags, *greedy, path)
        with self.serve(export, adapter=True) as url:
            theirs = [complete(url, prompt) for prompt in prompts]
            same = theirs == [row["ids"] for row in ours]
            self.note(f"{sum(map(len, theirs))} tokens equal", same)
            verdict = self.verify(url)
            gap = verdict.get("from_adapter", float("nan"))
            self.note(f"{gap:.0e}", verdict["status"] == 0 and gap <= TOLERANCE)
        with self.serve(export, adapter=False) as url:
            verdict = self.verify(url)
            caught = "serving the base model" in verdict.get("problem", "")
            self.note(
                "fails" if caught else str(verdict), caught and verdict["status"] == 1
            )


def is_up(url: str) -> bool:
    try:
        urllib.request.urlopen(url + "/health").close()
    except OSError:
        return False
    return True


def post(url: str, body: object) -> Any:
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    try:
        with urllib.request.urlopen(request) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        raise SystemExit(f"{url}: {error.read().decode(errors='replace')}") from error


def complete(url: str, prompt: list[int]) -> list[int]:
    body = {"n_predict": NEW_TOKENS, "temperature": 0, "return_tokens": True}
    return list(post(url + "/completion", body | {"prompt": prompt})["tokens"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hone", default="./hone")
    parser.add_argument("--llama-server", default="llama-server")
    parser.add_argument("--llama-source", type=Path)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    args = parser.parse_args()

    columns = ["Family", "Base model, mean gap", "PEFT, keys used", "PEFT, largest gap"]
    columns += ["Merged in float32, largest gap", "Merged in bfloat16, mean gap"]
    columns += ["Merged, replies and stops"]
    if args.llama_source:
        columns += ["llama.cpp, greedy", "Verify, mean gap"]
        columns += ["Verify without the adapter"]
        # The converter needs the gguf package of its own version.
        sys.path[1:1] = [str(args.llama_source), str(args.llama_source / "gguf-py")]
        for name in [name for name in sys.modules if name.split(".")[0] == "gguf"]:
            del sys.modules[name]
    print(table_head(*columns), flush=True)
    ok, loaders = True, []
    for family in args.families:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["HONE_HOME"] = str(Path(scratch) / "home")
            trial = Trial(args, family, Path(scratch))
            export = trial.export("adapter")
            trial.check_transformers(export["path"])
            loaders += trial.check_loaders(export["path"])
            if args.llama_source:
                trial.check_llama(export)
            print(table_row(family, *trial.cells), flush=True)
            ok &= trial.ok
    print("", table_head("Family", "Loader", "Export", "Run", "Download"), sep="\n")
    print(*loaders, sep="\n")
    return int(not ok)


if __name__ == "__main__":
    sys.exit(main())
