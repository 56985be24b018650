"""Embedders and rerankers on the card, against the CPU."""

import branchwise as bw
import numpy
import pytest
import stand_in
import torch
import transformers
from checkpoints import TEXT, make_encoder

TEXTS = ["The red block.", "", TEXT * 9, "the table", "The blue block is on the table.", "yes"]


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "mpnet"])
def test_vectors_and_scores_equal_the_cpus(family, tmp_path):
    embedder = make_encoder(tmp_path / "embedder", family)
    reranker = make_encoder(tmp_path / "reranker", family, transformers.AutoModelForSequenceClassification)
    before = stand_in.counts(1)
    for device_answer in (
        lambda device: bw.Embedder(embedder, device=device).embed(TEXTS),
        lambda device: bw.Reranker(reranker, device=device).rerank("Which block?", TEXTS),
    ):
        numpy.testing.assert_allclose(device_answer("cuda:1"), device_answer("cpu"), atol=1e-4)
    assert stand_in.counts(1).launches > before.launches
    assert stand_in.counts(1).kernels_compiled == before.kernels_compiled


def test_a_batch_that_runs_out_of_memory_shrinks(tmp_path):
    folder = make_encoder(tmp_path, "bert")
    texts = [TEXT * 2] * 100
    embedder = bw.Embedder(folder, device="cuda:0")
    embedder.embed(texts[:1])
    torch.cuda.empty_cache()
    before = stand_in.counts()
    with stand_in.only_free(8 << 20):
        vectors = embedder.embed(texts)
    assert stand_in.counts().refusals > before.refusals
    numpy.testing.assert_allclose(vectors, bw.Embedder(folder, device="cpu").embed(texts), atol=1e-4)


def test_an_experiments_encoders_go_to_its_models_card(tiny_llama, tmp_path):
    experiment = {
        "model": {"name": str(tiny_llama.folder), "device": "cuda:1"},
        "task": {"kind": "apibench", "limit": 1},
        "arm": [{"algorithm": "greedy", "retriever": "dense", "call": "first"}],
    }
    before = [stand_in.counts(card).launches for card in (0, 1)]
    [row] = bw.run(experiment, out=tmp_path, progress=False).rows
    assert row["solved"]
    assert stand_in.counts(0).launches == before[0]
    assert stand_in.counts(1).launches > before[1]
