//! FP8 and MXFP4 weights, which are widened as they load. Activations are never quantised.

use branchwise_lm::{Error, Result};
use serde_json::Value;
use tch::{Device, Kind, TchError, Tensor};

use super::archive::{Archive, failed};

/// The eight magnitudes of a four-bit float. Its highest bit is the sign.
const FP4: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

/// What stands behind a tensor's name in the names of its parts.
pub(super) const PARTS: [&str; 4] = ["_blocks", "_scales", "_scale_inv", "_scale"];

/// What `quantization_config` says.
#[derive(Clone, Copy, Default)]
pub(crate) struct Quantisation {
    /// The rows and columns that share a scale. Without it, the shape of the scales tells.
    block: Option<[i64; 2]>,
}

impl Quantisation {
    pub(crate) fn parse(config: &Value) -> Result<Self, String> {
        let table = &config["quantization_config"];
        if rotates_activations(table) {
            return Err("its `transform_config` rotates activations at run time, which is not supported".into());
        } else if table["sparsity_config"]["format"].as_str().is_some_and(|format| format != "dense") {
            return Err("weights that are stored as sparse (`sparsity_config`) are not supported".into());
        }
        let groups = table["config_groups"].as_object().into_iter().flatten();
        let block = match table["quant_method"].as_str() {
            None if table.is_null() => &Value::Null,
            Some("fp8" | "fbgemm_fp8" | "mxfp4") => &table["weight_block_size"],
            Some("compressed-tensors") if table["format"] == "float-quantized" => {
                groups.map(|(_, group)| &group["weights"]["block_structure"]).next().unwrap_or(&Value::Null)
            }
            other => {
                let method = other.unwrap_or("quantization_config");
                return Err(format!(
                    "quantised weights ({method}) are not supported: use a 16-bit, FP8 or MXFP4 checkpoint"
                ));
            }
        };
        Ok(Self {
            block: serde_json::from_value(block.clone()).ok().filter(|block: &[i64; 2]| block.iter().all(|&it| it > 0)),
        })
    }

    pub(super) fn has(archive: &Archive, name: &str) -> bool {
        archive.entries.contains_key(name) || archive.entries.contains_key(&format!("{name}_blocks"))
    }

    /// A tensor as floats of 16 bits or more, if the archive has it.
    pub(super) fn read(self, archive: &Archive, name: &str, device: Device) -> Result<Option<Tensor>> {
        let part = |suffix: &str| {
            let name = format!("{name}{suffix}");
            archive.entries.get(&name).map(|entry| entry.read(&name, device)).transpose()
        };
        let widened = match part("")? {
            None => match part("_blocks")?.zip(part("_scales")?) {
                Some((blocks, scales)) => widen_mxfp4(&blocks, &scales),
                None => return Ok(None),
            },
            Some(plain) if !matches!(plain.kind(), Kind::Float8e4m3fn | Kind::Uint8) => Ok(plain),
            Some(narrow) => match part("_scale_inv")?.or(part("_scale")?) {
                Some(scales) if narrow.kind() != Kind::Uint8 && scales.kind() != Kind::Uint8 => {
                    self.widen_fp8(&narrow, &scales)
                }
                _ => return Err(Error::Load(format!("{name} is quantised in a way that is not supported"))),
            },
        };
        widened.map(Some).map_err(|error| failed(name, &error))
    }

    fn widen_fp8(self, weight: &Tensor, scales: &Tensor) -> Result<Tensor, TchError> {
        let mut scales = scales.f_to_kind(Kind::Float)?;
        while scales.dim() < weight.dim() {
            scales = scales.f_unsqueeze(-1)?;
        }
        for (side, dim) in (weight.dim().saturating_sub(2)..weight.dim()).enumerate() {
            let (size, count) = (weight.size()[dim], scales.size()[dim]);
            if count > 1 {
                let block = self.block.map_or(size / count, |block| block[side]);
                scales = scales.f_repeat_interleave_self_int(block, dim as i64, None)?.f_narrow(dim as i64, 0, size)?;
            }
        }
        weight.f_to_kind(Kind::Float)?.f_mul(&scales)
    }
}

/// A transform of the weights alone is part of the stored weights.
fn rotates_activations(table: &Value) -> bool {
    let groups = table["transform_config"]["config_groups"].as_object().into_iter().flatten();
    let mut steps = groups.flat_map(|(_, group)| group["apply"].as_array().into_iter().flatten());
    steps.any(|step| step["location"] != "weight_input" && step["location"] != "weight_output")
}

/// Takes `[expert, output, block, 16]` bytes of two numbers each, and each block's power of two. Gives
/// `[expert, input, output]` in bf16, which holds these exactly.
fn widen_mxfp4(blocks: &Tensor, scales: &Tensor) -> Result<Tensor, TchError> {
    let number = |bits: usize| if bits < 8 { FP4[bits] } else { -FP4[bits - 8] };
    let pairs: Vec<f32> = (0..256).flat_map(|byte| [number(byte % 16), number(byte / 16)]).collect();
    let pairs = Tensor::f_from_slice(&pairs)?.f_view([256, 2])?.f_to_kind(Kind::BFloat16)?.f_to(blocks.device())?;
    let (experts, outputs, count, _) = blocks.size4()?;
    let numbers =
        pairs.f_index_select(0, &blocks.f_view([-1])?.f_to_kind(Kind::Int)?)?.f_view([experts, outputs, count, -1])?;
    // libtorch's `exp2` would be compiled on a GPU, by a library that may not be loaded.
    let powers: Vec<f32> = (0..256).map(|byte| 2f64.powi(byte - 127) as f32).collect();
    let powers = Tensor::f_from_slice(&powers)?.f_to_kind(Kind::BFloat16)?.f_to(blocks.device())?;
    let powers = powers.f_index_select(0, &scales.f_view([-1])?.f_to_kind(Kind::Int)?)?.f_view_as(scales)?;
    numbers.f_mul(&powers.f_unsqueeze(-1)?)?.f_flatten(2, 3)?.f_transpose(1, 2)
}
