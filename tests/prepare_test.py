"""tools/prepare.py, from real Parquet and a real tokenizer to a training step: python tests/prepare_test.py [RONDO]"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
import pyarrow
import pyarrow.parquet
from tokenizers import ByteLevelBPETokenizer

RONDO = Path(sys.argv[1] if len(sys.argv) > 1 else "build/bin/rondo").resolve()
PREPARE = Path(__file__).resolve().parent.parent / "tools/prepare.py"
TEXTS = [*PREPARE.read_text().split("\n\n"), "é\r\n"]


def run(program, arguments, status=0):
    command = [sys.executable, program] if program == PREPARE else [program]
    done = subprocess.run([*command, *arguments.split()], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    pyarrow.parquet.write_table(pyarrow.table({"text": [*TEXTS, None], "n": range(len(TEXTS) + 1)}), "a.parquet")
    train = "train --preset nano --steps 1 --batch 1 --seq-len 16 --device cpu --out run"
    assert "tools/prepare.py" in run(RONDO, f"{train} --data a.parquet", 2)

    run(PREPARE, "a.parquet a.parquet --out text")
    assert Path("text").read_bytes() == 2 * "".join(text + "\n" for text in TEXTS).encode()
    assert "exists" in run(PREPARE, "a.parquet --out text", 2)
    assert "only text, n" in run(PREPARE, "a.parquet --text-field body --out no", 2)
    assert "not text" in run(PREPARE, "a.parquet --text-field n --out no", 2)
    assert "text: " in run(PREPARE, "a.parquet text --out no", 2)
    assert sorted(os.listdir()) == ["a.parquet", "text"]

    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(TEXTS, vocab_size=400, special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer.save("tokenizer.json")
    assert "vocab=400" in run(PREPARE, "a.parquet --tokenizer tokenizer.json --shard-tokens 500 --out shards")
    ids = numpy.concatenate([numpy.fromfile(f, "<u2", offset=1024) for f in sorted(Path("shards").iterdir())]).tolist()
    assert ids.count(0) == len(TEXTS)
    assert tokenizer.decode(ids) == "".join(TEXTS)
    assert f"data: {len(ids)} tokens" in run(RONDO, f"{train} --data shards --set vocab=400")
