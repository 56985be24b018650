"""Checkpoints whose files are rewritten in other published forms."""

import json

import safetensors.torch
import torch
from checkpoints import make
from transformers.integrations.mxfp4 import convert_moe_packed_tensors


def take_tensors(folder):
    """The checkpoint's tensors, whose files are removed."""
    tensors = {}
    for shard in folder.glob("*.safetensors"):
        tensors |= safetensors.torch.load(shard.read_bytes())
    for file in list(folder.glob("model*.safetensors*")):
        file.unlink()
    return tensors


def configure(folder, **keys):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | keys))


def make_fp8(folder):
    """In blocks that do not divide the matrices."""
    reference = make(folder, "qwen3")
    tensors = take_tensors(folder)
    for name in [name for name in tensors if name.endswith("proj.weight")]:
        rows, columns = tensors[name].shape
        scales = torch.rand(-(-rows // 32), -(-columns // 20)) * 0.01 + 0.005
        spread = torch.kron(scales, torch.ones(32, 20))[:rows, :columns]
        tensors[name] = (tensors[name] / spread).to(torch.float8_e4m3fn)
        tensors[name + "_scale_inv"] = scales
        reference.model.get_parameter(name).data = tensors[name].float() * spread
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    configure(folder, quantization_config={"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [32, 20]})
    return reference


def make_mxfp4(folder):
    """With its experts in four bits."""
    reference = make(folder, "gpt-oss", hidden_size=64, intermediate_size=96)
    tensors = take_tensors(folder)
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = tensors.pop(name).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(121, 124, blocks.shape[:-1], dtype=torch.uint8)
        tensors |= {name + "_blocks": blocks, name + "_scales": scales}
        reference.model.get_parameter(name).data = convert_moe_packed_tensors(blocks, scales).float()
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    configure(folder, quantization_config={"quant_method": "mxfp4"})
    return reference
