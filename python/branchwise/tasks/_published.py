"""Parquet files, and data sets on the Hub."""

import json
import math
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from .._core.extras import needed
from .._errors import InputError

_FORMATS = (".parquet", ".jsonl", ".jsonl.gz", ".json", ".csv", ".tsv")


def read_parquet(path: Path, most_bytes: int) -> str:
    """Its rows as JSON Lines."""
    pyarrow = needed("pyarrow", "data")
    lines = []
    size = 0
    try:
        for batch in needed("pyarrow.parquet", "data").ParquetFile(path).iter_batches(1024):
            rows = [json.dumps(_plain(row), default=str, ensure_ascii=False) for row in batch.to_pylist()]
            lines += rows
            size += sum(map(len, rows))
            if size > most_bytes:
                raise InputError(f"it is over the limit of {most_bytes >> 30} GiB; split it")
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(str(error)) from None
    if not lines:
        raise InputError("it has no rows")
    return "\n".join(lines)


def _plain(value: Any) -> Any:
    """JSON has no NaN, which marks a missing value, and no bytes, which hold pictures and sounds."""
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, bytes) or (isinstance(value, float) and not math.isfinite(value)) else value


def fetch(address: str) -> list[Path]:
    """The files of `hf://OWNER/NAME[@REVISION]/[CONFIG/]SPLIT`, or of a path there, through the Hub's own cache."""
    hub = needed("huggingface_hub", "data")
    parts = address.removeprefix("hf://").removeprefix("datasets/").strip("/").split("/")
    if len(parts) < 3 or {"", ".", ".."} & set(parts):
        raise InputError("expected a split, as in hf://openai/gsm8k/main/test, or a file's path there")
    repository, _, revision = "/".join(parts[:2]).partition("@")
    path = "/".join(parts[2:])
    for patterns in _layouts(path):
        try:
            folder = Path(
                hub.snapshot_download(
                    repository, repo_type="dataset", revision=revision or None, allow_patterns=patterns
                )
            )
        except Exception as error:
            raise InputError(f"the Hub does not give {repository}: {str(error).strip().splitlines()[0]}") from None
        present = sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())
        if files := [name for name in present if any(fnmatchcase(name, pattern) for pattern in patterns)]:
            if not path.endswith(_FORMATS):
                _check_whole(files)
            return [folder / name for name in files]
    raise InputError(f"{repository} has no data for `{path}`: give a configuration and a split, or a file's path")


def _layouts(path: str) -> list[list[str]]:
    """The names that a split's files may have. A set often has the same rows in two formats, so one is taken."""
    if path.endswith(_FORMATS):
        return [[path]]
    split = path.removeprefix("default/")
    stems = dict.fromkeys([path, split, f"data/{split}"])
    return [[stem + rest + ending for stem in stems for rest in ("", "-[0-9]*-of-[0-9]*", "/*")] for ending in _FORMATS]


def _check_whole(files: list[str]) -> None:
    """Without a network, the cache may hold only some shards."""
    _, is_shard, rest = files[0].rpartition("-of-")
    if is_shard and rest[:5].isdigit() and len(files) != int(rest[:5]):
        raise InputError(f"{len(files)} of its {int(rest[:5])} files are here, as {files[0]}")
