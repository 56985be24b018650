"""bf16 and int8 on the CPU, against the f32 of a real model."""

import branchwise as bw
import pytest
from conftest import SMOL

PROMPT = "The capital of Norway is Oslo, and the capital of Peru is"
TEXTS = [" Lima, which lies on the coast of the Pacific Ocean.", " Lima. Both cities have a port.", " not known to me."]


def logprobs(engine):
    return [logprob for score in engine.score(PROMPT, TEXTS) for logprob in score.token_logprobs]


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["", "avx2"])
@pytest.mark.parametrize(("settings", "error"), [({"dtype": "bf16"}, 0.04), ({"quantize": "int8"}, 0.15)])
def test_scores_stay_close_and_the_weights_shrink(settings, error, kernel, smol, monkeypatch):
    if kernel and smol.info["kernels"] == "libtorch":
        pytest.skip("this processor has no AVX2")
    monkeypatch.setenv("BRANCHWISE_KERNEL", kernel)
    with bw.Engine(SMOL, device="cpu", kv_cache="64MiB", **settings) as engine:
        gaps = [abs(own - exact) for own, exact in zip(logprobs(engine), logprobs(smol), strict=True)]
        assert sum(gaps) / len(gaps) < error
        assert engine.generate(PROMPT, max_tokens=1)[0].text == " Lima"
        if "quantize" in settings:
            assert engine.info["weight_bytes"] < 0.6 * smol.info["weight_bytes"]


def test_int8_is_refused_where_it_has_no_kernels(tiny_llama, monkeypatch):
    monkeypatch.setenv("BRANCHWISE_KERNEL", "libtorch")
    with pytest.raises(bw.LoadError, match="int8"):
        bw.Engine(tiny_llama.folder, device="cpu", quantize="int8")
