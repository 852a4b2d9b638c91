"""Runs check.py over `rondo dump-step` at every depth, with both optimizers, from fresh and from trained weights, and
at lengths that end inside a chunk and a block; and over each MoE and ablation. Exits 1 if any step is over a limit.
"""

import argparse
import contextlib
import io
import itertools
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import check
import torch

LENGTHS = (1, 15, 65, 1000)
TOKENS = 512  # at least, in a step: in bf16 the loss of a handful is noisier than check.py allows
MOE = "--set d_model=128 --set layers=4 --set head_dim=32 --set attn_heads=4 --set experts=8 --set d_expert=48"
TRAINED = {
    "looped": "--preset nano --rand-depth --set decider=true",
    "latent-loop": f"--preset latent-loop {MOE} --set active_experts=2 --batch 4 --seq-len 128 --lr 3e-3",
}


@dataclass(frozen=True)
class Case:
    arguments: str
    trained: str = ""  # the key in TRAINED of the weights to start from
    repeated_byte: bool = False

    def __str__(self) -> str:
        return self.arguments + ", trained" * bool(self.trained) + ", one repeated byte" * self.repeated_byte


def looped_cases(device: str) -> Iterator[Case]:
    for length, depth, optimizer, trained in itertools.product(
        LENGTHS, (4, 3, 2, 1), ("muon", "adamw"), ("", "looped")
    ):
        shape = f"--seq-len {length} --batch {math.ceil(TOKENS / length)}"
        yield Case(f"--preset nano {shape} --depth {depth} --optimizer {optimizer}", trained)
    for seed in (1, 2, 3, 4):  # which draw every shortcut
        yield Case(
            f"--preset nano --batch 2 --seed {seed} --set dual_trajectory=true", trained="looped" * (seed % 2 == 0)
        )
    yield Case("--preset nano --batch 2 --set anchor_weight=0.1", trained="looped")
    yield Case("--preset nano --batch 2 --accumulate 2 --set decider=true", trained="looped")
    yield Case("--preset nano --batch 2 --depth 3 --set dual_trajectory=true --set anchor_weight=1 --set decider=true")
    ragged = "--preset nano --set d_model=136 --set d_ffn=328 --set vocab=259 --seq-len 203 --batch 1 --accumulate 3"
    yield Case("--preset nano --batch 4 --set d_model=256", repeated_byte=True)
    for kernels in ("auto", "portable") if device == "cuda" else ("auto",):
        extras = [
            Case("--preset small --batch 1"),
            Case("--preset small --batch 2 --depth 2"),  # enough tokens to start with a row per id
            Case(f"{ragged} --set head_dim=32 --set weight_gradients=stacked"),
            Case(f"{ragged} --set head_dim=128 --set weight_gradients=each --set max_depth=6"),
            Case("--preset nano --batch 2", trained="looped"),
            Case("--preset nano --batch 2", repeated_byte=True),
        ]
        yield from (Case(f"{c.arguments} --set kernels={kernels}", c.trained, c.repeated_byte) for c in extras)


def moe_cases(device: str) -> Iterator[Case]:
    """bf16 flips near-ties in a router, so on a GPU every expert is active. tests/kernels checks its top-k path."""

    def case(arch: str, settings: str = "", length: int = 65, trained: str = "") -> Case:
        shape = f"--seq-len {length} --batch {math.ceil(TOKENS / length)}"
        every = [f"active_experts={8 if device == 'cuda' else 3}", *settings.split()]
        return Case(f"--preset {arch} {MOE} {shape} --set {' --set '.join(every)}", trained)

    odd = "d_model=136 head_dim=42 experts=11 d_expert=27 vocab=259" + " active_experts=11" * (device == "cuda")
    yield case("moe-base", "d_model=256 accumulate=2", length=1024)
    for arch in ("moe-base", "moe-loop", "latent-loop"):
        yield from (case(arch, length=length) for length in LENGTHS)
        yield case(arch, "optimizer=muon")
        yield case(arch, f"{odd} optimizer=muon balance_weight=1 kernels=portable", 203)
    for head_dim in (2 if device == "cpu" else 10, 86, 102, 128, 176, 256):  # a norm over 2 is too steep for bf16
        yield case("moe-base", f"head_dim={head_dim} layers=2", 150)
    yield case("moe-base", "vocab=50257 layers=1")
    yield case("moe-loop", "visits=3 visit_scales=1,0.5,0.25 layers=5")
    yield case("moe-loop", "visits=4 learn_visit_scales=true share_attention=false share_experts=false layers=2")
    for length in (2, 64, 65):
        yield case("latent-loop", "", length, "latent-loop")
    yield case("latent-loop", "latent_group=3 latent_delay=2 latent_encoder=conv")
    yield case("latent-loop", "latent_group=4 latent_visits=2 share_experts=false", 15)
    yield case("latent-loop", "latent_visits=1,2 share_attention=true visit_scales=0.5,2 learn_visit_scales=true")


@dataclass(frozen=True)
class Oracle:
    program: Path
    device: str
    data: Path
    folder: Path

    def rondo(self, *arguments: str | Path, threads: int = 1) -> None:
        command = [self.program, *arguments, "--device", self.device]
        done = subprocess.run(
            command, env=os.environ | {"OMP_NUM_THREADS": str(threads)}, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"{' '.join(map(str, command))}: {done.stderr.strip()}")

    def prepare(self, steps: int, threads: int) -> None:
        (self.folder / "repeated").write_bytes(b"a" * 4096)
        for name, model in TRAINED.items():
            options = f"{model} --steps {steps}".split()
            self.rondo("train", *options, "--data", self.data, "--out", self.folder / name, threads=threads)

    def run(self, case: Case) -> tuple[bool, str]:
        dump = self.folder / f"{os.getpid()}.safetensors"
        data = self.folder / "repeated" if case.repeated_byte else self.data
        init: list[str | Path] = ["--init", self.folder / case.trained] if case.trained else []
        self.rondo("dump-step", *case.arguments.split(), *init, "--data", data, "--out", dump)
        torch.set_num_threads(1)
        sys.argv = ["check.py", str(dump)] + ["--degenerate"] * case.repeated_byte
        with contextlib.redirect_stdout(io.StringIO()) as report:
            try:
                passed = not check.main()
            except SystemExit as refusal:  # it would end this worker, and leave the pool waiting
                return False, f"{case}: {refusal}"
        return passed, f"{case}: {report.getvalue().strip()}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rondo", type=Path, default=Path("build/bin/rondo"))
    parser.add_argument("--device", choices=["cpu", "cuda"], required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=300, help="that the trained weights get")
    parser.add_argument("--only", default="", help="the cases whose arguments hold this text")
    args = parser.parse_args()
    cases = [*looped_cases(args.device), *moe_cases(args.device)]
    cores = len(os.sched_getaffinity(0))
    failed = total = 0
    with tempfile.TemporaryDirectory() as folder, multiprocessing.Pool(cores) as pool:
        oracle = Oracle(args.rondo.resolve(), args.device, args.data, Path(folder))
        oracle.prepare(args.steps, cores)
        for passed, report in pool.imap_unordered(oracle.run, [c for c in reversed(cases) if args.only in c.arguments]):
            print("ok  " if passed else "FAIL", report, flush=True)
            failed, total = failed + (not passed), total + 1
    print(f"oracle: {total - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
