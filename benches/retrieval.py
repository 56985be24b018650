"""The index beside hnswlib, and the embedder beside sentence-transformers, on the CPU with APIBench's text."""

import argparse
import itertools
import json
import math
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import branchwise as bw
import numpy
from harness import ROOT, in_turns, print_table

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
CORES = len(os.sched_getaffinity(0))
K, CONNECTIONS, BUILD_EFFORT, DEFAULT_EFFORT = 10, 16, 200, 64
EFFORTS = [10, 16, 24, 32, 48, 64, 128, 256]
TARGET_RECALL = 0.95

# From vectors and an effort to the positions of the K nearest.
Search = Callable[[Any, int], Any]


def read_rows(folder: Path, pattern: str) -> list[dict[str, Any]]:
    rows = [json.loads(line) for file in sorted(folder.glob(pattern)) for line in file.read_bytes().splitlines()]
    if not rows:
        raise SystemExit(f"there is no {pattern} in {folder}; --data names APIBench's folder")
    return rows


def documents(folder: Path, limit: int | None) -> list[str]:
    fields = ("domain", "functionality", "api_name", "description")
    return [". ".join(str(row.get(it) or "") for it in fields) for row in read_rows(folder, "*_api.jsonl")][:limit]


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def mixtures(real: Any, count: int, seed: int) -> Any:
    """Unit vectors that each blend three real ones, so that they cluster as embeddings do."""
    rng = numpy.random.default_rng(seed)
    weights, parts = rng.dirichlet(numpy.ones(3), count).T, rng.integers(len(real), size=(3, count))
    mixed = sum(weight[:, None] * real[part] for weight, part in zip(weights, parts, strict=True))
    return (mixed / numpy.linalg.norm(mixed, axis=1, keepdims=True)).astype(numpy.float32)


def build_ours(stored: Any) -> Search:
    index = bw.DocIndex.from_vectors(stored)
    return lambda queries, effort: index.nearest(queries, K, effort=effort)[0]


def build_hnswlib(stored: Any) -> Search:
    import hnswlib

    index = hnswlib.Index("ip", stored.shape[1])
    index.init_index(len(stored), M=CONNECTIONS, ef_construction=BUILD_EFFORT)
    index.add_items(stored, num_threads=CORES)

    def search(queries: Any, effort: int) -> Any:
        index.set_ef(effort)
        return index.knn_query(queries, K, num_threads=1)[0].astype(numpy.int64)

    return search


def rate_at_target(curve: Sequence[Mapping[str, float]]) -> float:
    """Interpolates the rate's logarithm between two efforts. NaN if no effort reaches the target."""
    if curve[0]["recall"] >= TARGET_RECALL:
        return curve[0]["rate"]
    for low, high in itertools.pairwise(curve):
        if high["recall"] >= TARGET_RECALL:
            share = (TARGET_RECALL - low["recall"]) / (high["recall"] - low["recall"])
            return low["rate"] * math.pow(high["rate"] / low["rate"], share)
    return math.nan


def compare_indexes(stored: Any, queries: Any, rounds: int) -> None:
    exact = [numpy.argpartition(-(stored @ query), K)[:K] for query in queries]
    searches: dict[str, Search] = {}

    def build(side: str, make: Callable[[Any], Search]) -> dict[str, float]:
        searches[side], seconds = timed(lambda: make(stored))
        return {"seconds": seconds}

    def measure(side: str, effort: int) -> dict[str, float]:
        found, seconds = timed(lambda: searches[side](queries, effort))
        agreed = sum(len(set(row) & set(right)) for row, right in zip(found, exact, strict=True))
        return {"recall": agreed / (K * len(queries)), "rate": len(queries) / seconds}

    builds = in_turns(rounds, ours=partial(build, "ours", build_ours), hnswlib=partial(build, "hnswlib", build_hnswlib))
    points = [in_turns(3 * rounds, **{side: partial(measure, side, it) for side in searches}) for it in EFFORTS]
    print(f"\n{len(stored):,} vectors, {len(queries):,} held-out queries on one thread:\n")
    print_table(
        ["effort", f"our recall@{K}", "our queries/s", f"hnswlib's recall@{K}", "hnswlib's queries/s"],
        [
            [effort, *(cell for it in point.values() for cell in (f"{it['recall']:.3f}", it["rate"]))]
            for effort, point in zip(EFFORTS, points, strict=True)
        ],
    )
    rates = [rate_at_target([point[side] for point in points]) for side in searches]
    seconds = [builds[side]["seconds"] for side in searches]
    own = numpy.arange(len(stored))[:, None]
    found = [f"{(search(stored, DEFAULT_EFFORT) == own).any(axis=1).mean():.3%}" for search in searches.values()]
    print()
    print_table(
        ["figure", "ours", "hnswlib", "ratio"],
        [
            [f"queries/s at recall@{K} of {TARGET_RECALL} or more", *rates, rates[0] / rates[1]],
            [f"seconds to build on {CORES} cores", *seconds, seconds[1] / seconds[0]],
            [f"among the {K} nearest to their own vector, at effort {DEFAULT_EFFORT}", *found, ""],
        ],
    )


def vectors(arguments: argparse.Namespace) -> None:
    texts = list(dict.fromkeys(documents(arguments.data, arguments.texts)))
    real = bw.Embedder(EMBEDDER, device="cpu").embed(texts)
    for size in arguments.sizes:
        compare_indexes(mixtures(real, size, seed=0), mixtures(real, arguments.queries, seed=1), arguments.rounds)


def embedding(arguments: argparse.Namespace) -> None:
    from sentence_transformers import SentenceTransformer

    texts = documents(arguments.data, arguments.texts)
    questions = [row["text"] for row in read_rows(arguments.data, "questions_*.jsonl")][: min(200, len(texts))]
    ours, theirs = bw.Embedder(EMBEDDER, device="cpu").embed, SentenceTransformer(EMBEDDER, device="cpu").encode
    # This also warms both up.
    if (error := abs(ours(texts[:32]) - theirs(texts[:32])).max()) > 1e-4:
        raise RuntimeError(f"the two embedders differ by {error}")

    def rates(embed: Callable[[list[str]], Any]) -> dict[str, float]:
        return {
            "documents/s": len(texts) / timed(lambda: embed(texts))[1],
            "single queries/s": len(questions) / timed(lambda: [embed([it]) for it in questions])[1],
        }

    own, other = in_turns(arguments.rounds, ours=partial(rates, ours), theirs=partial(rates, theirs)).values()
    print(f"\n{EMBEDDER}, {len(texts):,} documents and {len(questions)} queries:\n")
    rows = [[figure, own[figure], other[figure], own[figure] / other[figure]] for figure in own]
    print_table(["figure", "ours", "sentence-transformers", "ratio"], rows)


def main() -> None:
    parts = {"vectors": vectors, "embedding": embedding}
    parser = argparse.ArgumentParser(description=__doc__, epilog="A ratio above one is in our favour.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="the runs of each side that a median is taken from")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data/apibench", help="APIBench's folder")
    parser.add_argument("--sizes", type=int, nargs="+", default=[5000, 50_000], help="the vectors in each index")
    parser.add_argument("--queries", type=int, default=1000, help="the held-out vectors that are searched for")
    parser.add_argument("--texts", type=int, help="embed only this many documents (default: all)")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    for part in arguments.parts or parts:
        print(f"measuring {part}", file=sys.stderr, flush=True)
        parts[part](arguments)


if __name__ == "__main__":
    main()
