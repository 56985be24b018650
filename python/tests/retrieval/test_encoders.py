"""Embedders and rerankers against sentence-transformers."""

import json
from concurrent.futures import ThreadPoolExecutor

import branchwise as bw
import numpy
import pytest
import transformers
from checkpoints import TEXT, make_encoder
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer

TEXTS = ["The red block.", "", TEXT * 9, "the table", "Größe 東京 😀\tnaïve", "The blue block is on the table.", "yes"]
FAMILIES = ["bert", "distilbert", "roberta", "xlm-roberta", "mpnet"]
PROMPTS = {"query": "Step 1: ", "document": "The blue block is: "}


def assert_close(ours, theirs):
    numpy.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)


@pytest.fixture
def network(tmp_path):
    return lambda family, auto=transformers.AutoModel: make_encoder(tmp_path / "network", family, auto)


@pytest.fixture
def checkpoint(tmp_path, network):
    """Saves an embedder as sentence-transformers does, and gives the reference."""

    def save(family="bert", pooling="mean", *more, include_prompt=True, length=140, **options):
        modules = [Transformer(network(family), max_seq_length=length), Pooling(24, pooling, include_prompt), *more]
        reference = SentenceTransformer(modules=modules, device="cpu", **options)
        reference.save(str(tmp_path / "embedder"), create_model_card=False)
        return tmp_path / "embedder", reference

    return save


def assert_same_vectors(folder, reference, texts=TEXTS):
    embedder = bw.Embedder(folder, device="cpu")
    assert_close(embedder.embed(texts), reference.encode_document(texts))
    assert_close(embedder.embed(texts, query=True), reference.encode_query(texts))


@pytest.mark.slow
def test_the_default_embedder_agrees_alone_in_a_batch_and_across_threads():
    embedder = bw.Embedder(device="cpu")
    expected = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu").encode(TEXTS, batch_size=1)
    assert_close(embedder.embed(TEXTS), expected)
    with ThreadPoolExecutor(4) as pool:
        assert_close(numpy.concatenate(list(pool.map(embedder.embed, TEXTS))), expected)
    assert embedder.embed([]).shape == (0, embedder.info["dimensions"]) == (0, 384)


@pytest.mark.slow
def test_a_real_reranker_agrees():
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    reranker = bw.Reranker(name, device="cpu")
    reference = CrossEncoder(name, device="cpu")
    for query, documents in [("Where is the blue block?", TEXTS), ("", TEXTS[:2]), (TEXT * 9, TEXTS[:1])]:
        assert_close(
            reranker.rerank(query, documents),
            reference.predict([(query, document) for document in documents], batch_size=1),
        )
    assert reranker.rerank("nothing", []) == []


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_embeds_alike(family, checkpoint):
    assert_same_vectors(*checkpoint(family, "mean", Normalize()))


@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize("pooling", ["cls", "max", "mean", "mean_sqrt_len_tokens", "lasttoken"])
def test_each_pooling_agrees_with_and_without_the_prefix(pooling, include_prompt, checkpoint):
    folder, reference = checkpoint("bert", pooling, include_prompt=include_prompt, length=30, prompts=PROMPTS)
    assert_same_vectors(folder, reference, [text for text in TEXTS if text])


def test_several_poolings_are_joined_in_the_checkpoints_order(checkpoint):
    assert_same_vectors(*checkpoint("bert", ("mean", "cls")))


def test_older_checkpoints_choose_poolings_by_flags(checkpoint):
    folder, _ = checkpoint()
    flags = {"word_embedding_dimension": 24, "pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}
    (folder / "1_Pooling/config.json").write_text(json.dumps(flags))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 12, "do_lower_case": true}')
    assert_same_vectors(folder, SentenceTransformer(str(folder), device="cpu"))


def test_space_around_a_text_is_treated_alike(checkpoint):
    assert_same_vectors(*checkpoint("roberta", prompts=PROMPTS), texts=["  the table", "the table \n", ""])


def test_a_plain_network_gets_mean_pooling(network):
    folder = network("bert")
    assert_same_vectors(folder, SentenceTransformer(folder, device="cpu"))


@pytest.mark.parametrize("family", FAMILIES)
def test_each_cross_encoder_head_agrees(family, network):
    folder = network(family, transformers.AutoModelForSequenceClassification)
    query = "Where is the block?"
    expected = CrossEncoder(folder, device="cpu").predict([(query, text) for text in TEXTS])
    assert_close(bw.Reranker(folder, device="cpu").rerank(query, TEXTS), expected)


def test_what_is_not_supported_is_refused(checkpoint, tiny_llama):
    folder, _ = checkpoint("bert", "weightedmean")
    with pytest.raises(bw.LoadError, match="pooling is not supported"):
        bw.Embedder(folder, device="cpu")
    with pytest.raises(bw.LoadError, match="classifier"):
        bw.Reranker(folder, device="cpu")
    with pytest.raises(bw.LoadError, match="not `llama`"):
        bw.Embedder(tiny_llama.folder, device="cpu")


def test_an_index_knows_its_embedder_after_a_move_and_refuses_another(checkpoint, tmp_path):
    folder = checkpoint()[0]
    rows = [{"text": "the table"}, {"text": "red block"}]
    out = tmp_path / "index"
    bw.DocIndex.build(rows, out=out, embedder=folder)
    moved = folder.rename(tmp_path / "moved")
    assert bw.DocIndex.open(out, embedder=moved).search("red block")[0].similarity == pytest.approx(1, abs=1e-5)
    checkpoint("roberta")
    with pytest.raises(bw.InputError, match="index the documents again"):
        bw.DocIndex.open(out)
    assert bw.DocIndex.build(rows, out=out).search("red block")[0].similarity == pytest.approx(1, abs=1e-5)


def test_another_pooling_makes_another_embedder(checkpoint):
    digests = {bw.Embedder(checkpoint("bert", pooling)[0], device="cpu").info["digest"] for pooling in ("mean", "max")}
    assert len(digests) == 2


def test_an_index_finds_an_embedder_given_by_a_relative_path_from_anywhere(checkpoint, tmp_path, monkeypatch):
    folder, _ = checkpoint()
    monkeypatch.chdir(tmp_path)
    bw.DocIndex.build({"text": "the table"}, out="index", embedder=f"./{folder.name}")
    monkeypatch.chdir(folder)
    assert len(bw.DocIndex.open(tmp_path / "index").search("table")) == 1
