//! The encoder's layers, over texts that are laid end to end.

use branchwise_lm::Error;
use serde_json::Value;
use tch::{Device, Kind, TchError, Tensor};
use tokenizers::Encoding;

use crate::checkpoint::{Source, Weights};
use crate::device::{Arrival, Claim, Needs, Tenancy};
use crate::model::{Failure, Linear, Placement};
use crate::settings::KernelChoice;

/// What a family calls the parts of a layer: query, key, value, attention's output and norm, up, down and norm.
type Names = [&'static str; 8];

#[rustfmt::skip]
const BERT: Names = ["attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense",
                     "attention.output.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm"];
#[rustfmt::skip]
const MPNET: Names = ["attention.attn.q", "attention.attn.k", "attention.attn.v", "attention.attn.o",
                      "attention.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm"];
#[rustfmt::skip]
const DISTILBERT: Names = ["attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin",
                           "sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"];

pub(super) struct Network {
    pub(super) width: i64,
    pub(super) max_tokens: usize,
    /// The tokens of one pass that its device keeps memory free for.
    pub(super) batch_tokens: usize,
    heads: i64,
    device: Device,
    words: Tensor,
    /// From the first position that a text uses.
    positions: Tensor,
    types: Option<Tensor>,
    /// MPNet's bias on attention, by the distance between tokens: `[heads, query, key]`.
    bias: Option<Tensor>,
    norm: LayerNorm,
    layers: Vec<Layer>,
    head: Option<Head>,
    /// Dropped last, when the tensors are gone.
    _tenancy: Tenancy,
}

struct Layer {
    qkv: Linear,
    output: Linear,
    attention_norm: LayerNorm,
    up: Linear,
    down: Linear,
    norm: LayerNorm,
}

/// A cross-encoder's layers on the first token.
struct Head {
    inner: Linear,
    activation: fn(&Tensor) -> Result<Tensor, TchError>,
    score: Linear,
}

struct LayerNorm(Tensor, Tensor, f64);

impl LayerNorm {
    fn apply(&self, input: &Tensor) -> Result<Tensor, TchError> {
        input.f_layer_norm(self.0.size(), Some(&self.0), Some(&self.1), self.2, false)
    }
}

fn apply(linear: &Linear, input: &Tensor) -> Result<Tensor, TchError> {
    let mut output = Tensor::f_empty([input.size2()?.0, linear.outputs], (Kind::Float, input.device()))?;
    linear.store(input, &mut output)?;
    Ok(output)
}

struct Loader<'a> {
    weights: Weights,
    config: &'a Value,
    /// What the names of the encoder's own tensors start with, in a checkpoint that also has a head.
    prefix: String,
    placement: Placement,
    width: i64,
}

impl Loader<'_> {
    fn get(&self, name: &str, shape: &[i64]) -> Result<Tensor, Failure> {
        let own = format!("{}{name}", self.prefix);
        // Early checkpoints have other names for a norm's parts.
        let early = own.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta");
        let name = [&own, &early].into_iter().find(|name| self.weights.has(name)).map_or(name, String::as_str);
        Ok(self.weights.get(name, shape)?.f_to_kind(Kind::Float)?)
    }

    /// These modules side by side, as one.
    fn linear(&self, modules: &[String], outputs: i64, inputs: i64) -> Result<Linear, Failure> {
        let joined = |part: &str, shape: &[i64]| -> Result<Tensor, Failure> {
            let parts = modules.iter().map(|module| self.get(&format!("{module}.{part}"), shape));
            Ok(Tensor::f_cat(&parts.collect::<Result<Vec<_>, _>>()?, 0)?)
        };
        Ok(Linear::new(&joined("weight", &[outputs, inputs])?, Some(joined("bias", &[outputs])?), self.placement)?)
    }

    fn norm(&self, module: &str) -> Result<LayerNorm, Failure> {
        let part = |part: &str| self.get(&format!("{module}.{part}"), &[self.width]);
        Ok(LayerNorm(part("weight")?, part("bias")?, self.config["layer_norm_eps"].as_f64().unwrap_or(1e-12)))
    }

    fn layer(&self, names: [String; 8], inner: i64) -> Result<Layer, Failure> {
        let width = self.width;
        Ok(Layer {
            qkv: self.linear(&names[..3], width, width)?,
            output: self.linear(&names[3..4], width, width)?,
            attention_norm: self.norm(&names[4])?,
            up: self.linear(&names[5..6], inner, width)?,
            down: self.linear(&names[6..7], width, inner)?,
            norm: self.norm(&names[7])?,
        })
    }

    fn head(&self, family: &str) -> Result<Head, Failure> {
        let (inner, activation, score): (_, fn(&Tensor) -> _, _) = match family {
            "bert" => ("pooler.dense", Tensor::f_tanh, "classifier"),
            "distilbert" => ("pre_classifier", Tensor::f_relu, "classifier"),
            _ => ("classifier.dense", Tensor::f_tanh, "classifier.out_proj"),
        };
        let linear = |name: &str, outputs| self.linear(&[name.into()], outputs, self.width);
        Ok(Head { score: linear(score, 1)?, inner: linear(inner, self.width)?, activation })
    }

    /// Distances fall into 16 buckets each way: the first eight exactly, and the rest by their logarithm up to 128.
    fn relative_bias(&self, heads: i64, length: i64) -> Result<Tensor, Failure> {
        let bucket = |distance: i64| match distance.abs() {
            near @ ..8 => near,
            far => (8 + ((far as f32 / 8.0).ln() / 16f32.ln() * 8.0) as i64).min(15),
        } + if distance > 0 { 16 } else { 0 };
        let buckets: Vec<_> = (0..length * length).map(|pair| bucket(pair % length - pair / length)).collect();
        let table = self.get("encoder.relative_attention_bias.weight", &[32, heads])?;
        let picked = table.f_index_select(0, &Tensor::f_from_slice(&buckets)?.f_to(self.placement.device)?)?;
        Ok(picked.f_transpose(0, 1)?.f_contiguous()?.f_view([heads, length, length])?)
    }
}

impl Network {
    pub(super) fn load(source: &Source, device: Device, classifies: bool) -> Result<Self, Error> {
        Failure::caught(|| Self::read(source, device, classifies))
    }

    fn read(source: &Source, device: Device, classifies: bool) -> Result<Self, Failure> {
        let config = &source.required_json("config.json")?;
        let fault = |cause: String| source.fault("config.json", cause);
        let family = config["model_type"].as_str().unwrap_or_default();
        let after_padding = config["pad_token_id"].as_i64().unwrap_or(1) + 1;
        let (prefix, stack, names, first_position) = match family {
            "bert" => ("bert.", "encoder", BERT, 0),
            "distilbert" => ("distilbert.", "transformer", DISTILBERT, 0),
            "roberta" | "xlm-roberta" => ("roberta.", "encoder", BERT, after_padding),
            "mpnet" => ("mpnet.", "encoder", MPNET, 2),
            other => {
                Err(fault(format!("an encoder is bert, distilbert, roberta, xlm-roberta or mpnet, not `{other}`")))?
            }
        };
        for (key, supported) in
            [("hidden_act", "gelu"), ("activation", "gelu"), ("position_embedding_type", "absolute")]
        {
            if config[key].as_str().is_some_and(|found| found != supported) {
                Err(fault(format!("{key} is {}, and only {supported} is supported", config[key])))?;
            }
        }
        let size = |key: &str, alias: &str| {
            config[key]
                .as_i64()
                .or(config[alias].as_i64())
                .filter(|&it| it > 0)
                .ok_or_else(|| fault(format!("{key} is missing")))
        };
        let (width, heads) = (size("hidden_size", "dim")?, size("num_attention_heads", "n_heads")?);
        let (depth, inner) = (size("num_hidden_layers", "n_layers")?, size("intermediate_size", "hidden_dim")?);
        let (weights, placement) = (
            Weights::open(source, None, &[], Default::default(), device)?,
            Placement::new(device, Kind::Float, KernelChoice::from_environment()?),
        );
        let batch_tokens = if device.is_cuda() { 32_768 } else { 1024 };
        let needs = Needs {
            weight_bytes: 4 * weights.stored_numbers() as u64,
            working_bytes: 4 * (batch_tokens * (12 * width + 2 * inner)) as u64,
            cache: Claim::Bytes(0),
        };
        let arrival = Arrival::begin(device, needs)?;
        let loader = Loader { weights, config, prefix: prefix.into(), placement, width };
        let table = |name: &str| loader.get(&format!("embeddings.{name}_embeddings.weight"), &[-1, width]);
        let positions = table("position")?.f_slice(0, first_position, None, 1)?;
        let max_tokens = positions.size2()?.0;
        let layer = |index| loader.layer(names.map(|name| format!("{stack}.layer.{index}.{name}")), inner);
        Ok(Self {
            width,
            max_tokens: max_tokens as usize,
            batch_tokens: batch_tokens as usize,
            heads,
            device,
            words: table("word")?,
            positions,
            types: (names == BERT).then(|| table("token_type")).transpose()?,
            bias: (names == MPNET).then(|| loader.relative_bias(heads, max_tokens)).transpose()?,
            norm: loader.norm("embeddings.LayerNorm")?,
            layers: (0..depth).map(layer).collect::<Result<_, _>>()?,
            head: classifies.then(|| loader.head(family)).transpose()?,
            _tenancy: arrival.move_in(None),
        })
    }

    /// The last hidden state of every token. Texts of one length should be neighbours, to share a call of attention.
    pub(super) fn forward(&self, texts: &[&Encoding]) -> Result<Tensor, TchError> {
        let rows = |table: &Tensor, of: &dyn Fn(&Encoding, usize) -> u32| {
            let ids: Vec<_> = texts.iter().flat_map(|text| (0..text.len()).map(|at| i64::from(of(text, at)))).collect();
            table.f_index_select(0, &Tensor::f_from_slice(&ids)?.f_to(self.device)?)
        };
        let mut hidden =
            rows(&self.words, &|text, at| text.get_ids()[at])?.f_add(&rows(&self.positions, &|_, at| at as u32)?)?;
        if let Some(types) = &self.types {
            let last = types.size2()?.0 as u32 - 1;
            hidden = hidden.f_add(&rows(types, &|text, at| text.get_type_ids()[at].min(last))?)?;
        }
        hidden = self.norm.apply(&hidden)?;
        for layer in &self.layers {
            layer.output.add(&self.attend(&apply(&layer.qkv, &hidden)?, texts)?, &mut hidden)?;
            hidden = layer.attention_norm.apply(&hidden)?;
            layer.down.add(&apply(&layer.up, &hidden)?.f_gelu_("none")?, &mut hidden)?;
            hidden = layer.norm.apply(&hidden)?;
        }
        Ok(hidden)
    }

    fn attend(&self, qkv: &Tensor, texts: &[&Encoding]) -> Result<Tensor, TchError> {
        let (mut start, mut outputs) = (0, Vec::new());
        for alike in texts.chunk_by(|a, b| a.len() == b.len()) {
            let (count, length) = (alike.len() as i64, alike[0].len() as i64);
            let parts = qkv.f_narrow(0, start, count * length)?.f_view([count, length, 3, self.heads, -1])?;
            let parts = parts.f_permute([2, 0, 3, 1, 4])?.f_unbind(0)?;
            let bias = self.bias.as_ref().map(|it| it.f_narrow(1, 0, length)?.f_narrow(2, 0, length)?.f_unsqueeze(0));
            let attended = Tensor::f_scaled_dot_product_attention(
                &parts[0],
                &parts[1],
                &parts[2],
                bias.transpose()?,
                0.0,
                false,
                None,
                false,
            )?;
            outputs.push(attended.f_transpose(1, 2)?.f_reshape([-1, self.width])?);
            start += count * length;
        }
        Tensor::f_cat(&outputs, 0)
    }

    /// A cross-encoder's scores for these pooled rows. An embedder leaves them as they are.
    pub(super) fn classify(&self, pooled: Tensor) -> Result<Tensor, TchError> {
        let Some(Head { inner, activation, score }) = &self.head else { return Ok(pooled) };
        apply(score, &activation(&apply(inner, &pooled)?)?)
    }
}
