"""Weights in the forms in which they are published."""

import json

import branchwise as bw
import pytest
import torch
from checkpoints import TEXT, make
from comparing import answers, expected
from stored_weights import configure, make_fp8, make_mxfp4, take_tensors


def test_sharded_bin_files_with_views_of_shared_storage(tmp_path):
    reference = make(tmp_path, "mistral-window")
    tensors = take_tensors(tmp_path)
    tensors["lm_head.weight"] = (
        torch.cat([tensors["lm_head.weight"]] * 2).T.contiguous().T[len(tensors["lm_head.weight"]) :]
    )
    files = {name: f"pytorch_model-0000{index % 2 + 1}-of-00002.bin" for index, name in enumerate(tensors)}
    for file in set(files.values()):
        torch.save({name: tensors[name] for name in tensors if files[name] == file}, tmp_path / file)
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    assert answers(bw.Engine(tmp_path, device="cpu"), together=True) == expected(reference)


def test_the_code_in_a_bin_file_is_not_run(tmp_path):
    class Writes:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    make(tmp_path, "qwen2")
    torch.save(take_tensors(tmp_path) | {"model.norm.weight": Writes()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(bw.LoadError, match=r"pytorch_model\.bin"):
        bw.Engine(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_cut_off_bin_file(tmp_path):
    reference = make(tmp_path, "qwen2")
    file = tmp_path / "pytorch_model.bin"
    take_tensors(tmp_path)
    torch.save(reference.model.state_dict(), file)
    assert answers(bw.Engine(tmp_path, device="cpu"), together=True) == expected(reference)
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(bw.LoadError, match=r"pytorch_model\.bin"):
        bw.Engine(tmp_path)


@pytest.mark.parametrize("make_quantised", [make_fp8, make_mxfp4])
def test_quantised_weights(make_quantised, tmp_path):
    reference = make_quantised(tmp_path)
    assert answers(bw.Engine(tmp_path, device="cpu"), together=True) == expected(reference)


def test_a_value_head_as_in_skyworks_reward_models(tmp_path):
    reference = make(tmp_path, "qwen2")
    head = torch.nn.Linear(48, 1)
    tensors = take_tensors(tmp_path) | {f"v_head.summary.{name}": tensor for name, tensor in head.state_dict().items()}
    torch.save(tensors, tmp_path / "pytorch_model.bin")
    configure(tmp_path, architectures=["Qwen2ForPrmModel"])
    states = reference.model.model(torch.tensor([reference.tokenizer.encode(TEXT)])).last_hidden_state
    [reward] = bw.Engine(tmp_path, device="cpu").reward(TEXT)
    assert reward.value == pytest.approx(head(states)[0, -1].item(), abs=1e-3)
