#!/usr/bin/env python3
"""Turns Parquet tables into a corpus for `rondo train --data`: one file of text or, with a tokenizer, token shards.

Needs pyarrow, and tokenizers for --tokenizer.
"""

import argparse
import array
import os
import struct
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow
import pyarrow.parquet

NARROW, WIDE = (20240520, 1, "H"), (20240801, 7, "I")  # llm.c's magic and version, and the type of an id


def batches(tables: list[Path], field: str) -> Iterator[list[str]]:
    for path in tables:
        try:
            table = pyarrow.parquet.ParquetFile(path)
            if field not in table.schema_arrow.names:
                raise ValueError(f'it has no column "{field}", only {", ".join(table.schema_arrow.names)}')
            for batch in table.iter_batches(batch_size=1024, columns=[field]):
                texts = [text for text in batch.column(0).to_pylist() if text is not None]
                if not all(isinstance(text, str) for text in texts):
                    raise ValueError(f'its column "{field}" is not text')
                yield texts
        except (OSError, ValueError, pyarrow.ArrowException) as error:
            raise ValueError(f"{path}: {error}") from error


def write_text(documents: Iterable[list[str]], out: Path) -> str:
    with out.open("wb") as file:
        for texts in documents:
            file.writelines(text.encode() + b"\n" for text in texts)
        return f"{file.tell()} bytes"


def write_shards(documents: Iterable[list[str]], out: Path, args: argparse.Namespace) -> str:
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_file(str(args.tokenizer))
    except Exception as error:  # the library raises nothing narrower
        raise ValueError(f"{args.tokenizer} is not a tokenizer.json: {error}") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True  # a document that spells one out stays text
    separator = tokenizer.token_to_id(args.separator)
    if separator is None:
        raise ValueError(f'the tokenizer has no token "{args.separator}"; name the end of a text with --separator')
    vocab = max(tokenizer.get_vocab().values()) + 1
    magic, version, id_type = NARROW if vocab <= 1 << 16 else WIDE
    ids, sizes = array.array(id_type), list[int]()

    def flush(least: int) -> None:
        while len(ids) >= least:
            shard = ids[: args.shard_tokens]
            with (out / f"{len(sizes):06}.bin").open("wb") as file:
                file.write(struct.pack("<3i", magic, version, len(shard)).ljust(1024, b"\0"))
                shard.tofile(file)
            sizes.append(len(shard))
            del ids[: len(shard)]

    out.mkdir()
    for texts in documents:
        for encoding in tokenizer.encode_batch(texts, add_special_tokens=False):
            ids.extend([*encoding.ids, separator])
        flush(args.shard_tokens)
    flush(1)
    return f"{sum(sizes)} tokens in {len(sizes)} shards; train with --set vocab={max(vocab, 256)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path, metavar="FILE.parquet")
    parser.add_argument("--out", type=Path, required=True, help="a new file of text, or a new folder of shards")
    parser.add_argument("--text-field", default="text", help="the column of text")
    parser.add_argument("--tokenizer", type=Path, metavar="tokenizer.json")
    parser.add_argument("--separator", default="<|endoftext|>", help="the token that follows each text")
    parser.add_argument("--shard-tokens", type=int, default=100_000_000)
    args = parser.parse_args()
    if os.path.lexists(args.out):
        parser.error(f"{args.out} exists already")
    if not 0 < args.shard_tokens < 1 << 31:
        parser.error("--shard-tokens must be from 1 to 2^31 - 1")
    try:
        with tempfile.TemporaryDirectory(prefix=".prepare-", dir=args.out.parent) as folder:
            partial, documents = Path(folder) / "out", batches(args.tables, args.text_field)
            summary = write_shards(documents, partial, args) if args.tokenizer else write_text(documents, partial)
            partial.rename(args.out)
    except (OSError, ValueError) as error:
        print(f"prepare.py: {error}", file=sys.stderr)
        return 2 if isinstance(error, ValueError) else 1
    print(f"wrote {args.out}: {summary}", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
