"""`rondo export` against the real transformers: python tests/export_test.py [RONDO]"""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

RONDO = Path(sys.argv[1] if len(sys.argv) > 1 else "build/bin/rondo").resolve()
DATA = Path(__file__).resolve()


def check(sizes):
    with tempfile.TemporaryDirectory() as folder:

        def rondo(arguments):
            subprocess.run([RONDO, *arguments.split()], cwd=folder, check=True, capture_output=True)

        (Path(folder) / "text").write_bytes(DATA.read_bytes())
        run = "--device cpu --data text --batch 2 --seq-len 77"
        rondo(f"train --preset moe-base --set {' --set '.join(sizes.split())} {run} --steps 20 --lr 0.01 --out run")
        rondo("export run --out qwen")
        rondo(f"dump-step --init run {run} --out step")
        step = load_file(f"{folder}/step")
        model, loading = AutoModelForCausalLM.from_pretrained(f"{folder}/qwen", output_loading_info=True)
        assert type(model).__name__ == "Qwen3MoeForCausalLM"
        assert not any(loading.values()), loading
        with torch.no_grad():
            logits = model(step["tokens"][:, :-1].long()).logits
        error = (logits - step["logits"]).norm() / logits.norm()
        print(f"{sizes}: the logits differ by {error:.1e}")
        assert error < 1e-4


check("layers=2 d_model=64 head_dim=32 attn_heads=4 experts=8 active_experts=2 d_expert=64")
check("layers=3 d_model=72 head_dim=22 attn_heads=6 experts=11 active_experts=3 d_expert=20 vocab=259")
