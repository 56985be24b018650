//! From texts to vectors or scores, as a checkpoint's sentence-transformers files say.

use branchwise_lm::{EmbedAs, Error, Result};
use serde_json::Value;
use tch::{Device, Kind, TchError, Tensor};
use tokenizers::{EncodeInput, Encoding, Tokenizer, TruncationParams};

use super::network::Network;
use super::parts::Splitter;
use crate::checkpoint::Source;
use crate::device::{guarded, is_out_of_memory};
use crate::torch_message;

pub(super) enum Input {
    Text(String, EmbedAs),
    /// A query and a document.
    Pair(String, String),
}

#[derive(Clone, Copy)]
enum Pooling {
    First,
    Max,
    Mean,
    MeanSqrtLength,
    Last,
}

/// Each with its key and its name in a pooling module's `config.json`, in the order in which they are joined.
const POOLINGS: [(Pooling, &str, &str); 5] = [
    (Pooling::First, "pooling_mode_cls_token", "cls"),
    (Pooling::Max, "pooling_mode_max_tokens", "max"),
    (Pooling::Mean, "pooling_mode_mean_tokens", "mean"),
    (Pooling::MeanSqrtLength, "pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len_tokens"),
    (Pooling::Last, "pooling_mode_lasttoken", "lasttoken"),
];

pub(super) struct Pipeline {
    tokenizer: Tokenizer,
    lower_case: bool,
    /// For queries and for documents: the prefix, and the tokens that pooling leaves out.
    prefixes: [(String, usize); 2],
    network: Network,
    poolings: Vec<Pooling>,
    normalise: bool,
    sigmoid: bool,
}

impl Pipeline {
    /// With mean pooling and nothing else.
    fn plain(source: &Source, device: Device, classifies: bool) -> Result<Self> {
        const TOKENIZER: &str = "tokenizer.json";
        let network = Network::load(source, device, classifies)?;
        let text = source.text(TOKENIZER)?.ok_or_else(|| source.lacks(TOKENIZER))?;
        let mut tokenizer: Tokenizer = text.parse().map_err(|error| source.fault(TOKENIZER, error))?;
        let own = source.json("sentence_bert_config.json")?.unwrap_or_default();
        let general = source.json("tokenizer_config.json")?.unwrap_or_default();
        let limit = own["max_seq_length"].as_u64().or(general["model_max_length"].as_u64()).unwrap_or(u64::MAX);
        let truncation =
            TruncationParams { max_length: network.max_tokens.min(limit as usize).max(4), ..Default::default() };
        tokenizer
            .with_padding(None)
            .with_truncation(Some(truncation))
            .map_err(|error| source.fault(TOKENIZER, error))?;
        Ok(Self {
            tokenizer,
            lower_case: own["do_lower_case"] == true,
            prefixes: Default::default(),
            network,
            poolings: vec![Pooling::Mean],
            normalise: false,
            sigmoid: false,
        })
    }

    pub(super) fn embedder(source: &Source, device: Device) -> Result<Self> {
        const MODULES: &str = "modules.json";
        let mut pipeline = Self::plain(source, device, false)?;
        let mut pools_prefix = true;
        for module in source.json(MODULES)?.unwrap_or_default().as_array().into_iter().flatten() {
            match module["type"].as_str().and_then(|name| name.rsplit('.').next()).unwrap_or_default() {
                "Transformer" => {}
                "Normalize" => pipeline.normalise = true,
                "Pooling" => {
                    let file = format!("{}/config.json", module["path"].as_str().unwrap_or_default());
                    let config = source.required_json(&file)?;
                    let modes = &config["pooling_mode"];
                    let named =
                        |mode: &Value| POOLINGS.iter().find(|(_, _, name)| mode == name).map(|&(pooling, ..)| pooling);
                    pipeline.poolings = match modes {
                        Value::Null => POOLINGS
                            .iter()
                            .filter(|(_, key, _)| config[key] == true)
                            .map(|&(pooling, ..)| pooling)
                            .collect(),
                        Value::Array(modes) => modes.iter().map(named).collect::<Option<_>>().unwrap_or_default(),
                        mode => Vec::from_iter(named(mode)),
                    };
                    pools_prefix = config["include_prompt"] != false;
                    if pipeline.poolings.is_empty() || config["pooling_mode_weightedmean_tokens"] == true {
                        return Err(source.fault(&file, "this pooling is not supported"));
                    }
                }
                other => return Err(source.fault(MODULES, format!("the module `{other}` is not supported"))),
            }
        }
        let config = source.json("config_sentence_transformers.json")?.unwrap_or_default();
        let default = config["default_prompt_name"].as_str();
        for (index, names) in [&["query"][..], &["document", "passage", "corpus"]].into_iter().enumerate() {
            let named = |name: &str| config["prompts"][name].as_str().filter(|text| !text.is_empty());
            let Some(prefix) = names.iter().copied().chain(default).find_map(named) else { continue };
            let tokens =
                pipeline.tokenizer.encode_fast(prefix, true).map_or(0, |encoding| encoding.len().saturating_sub(1));
            pipeline.prefixes[index] = (prefix.into(), if pools_prefix { 0 } else { tokens });
        }
        Ok(pipeline)
    }

    pub(super) fn reranker(source: &Source, device: Device) -> Result<Self> {
        let config = source.required_json("config.json")?;
        let own = source.json("config_sentence_transformers.json")?.unwrap_or_default();
        let named = [
            &own["activation_fn"],
            &config["sentence_transformers"]["activation_fn"],
            &config["sbert_ce_default_activation_function"],
        ];
        let sigmoid = named.into_iter().find_map(Value::as_str).is_none_or(|name| name.ends_with("Sigmoid"));
        Ok(Self { poolings: vec![Pooling::First], sigmoid, ..Self::plain(source, device, true)? })
    }

    pub(super) fn splitter(&self) -> Splitter {
        let longest_prefix = self.prefixes.iter().map(|prefix| &prefix.0).max_by_key(|prefix| prefix.len());
        Splitter::new(&self.tokenizer, longest_prefix.map_or("", String::as_str))
    }

    pub(super) fn dimensions(&self) -> usize {
        self.network.width as usize * self.poolings.len()
    }

    /// Sorts the texts by length and packs them into batches without padding, which shrink if memory runs out.
    pub(super) fn run<'a>(&self, inputs: impl Iterator<Item = &'a Input>) -> Result<Vec<Vec<f32>>> {
        let clean = |text: &str| if self.lower_case { text.to_lowercase() } else { text.to_owned() };
        let prepare = |input: &Input| match input {
            Input::Text(text, role) => {
                let (prefix, skipped) = &self.prefixes[usize::from(*role == EmbedAs::Document)];
                (EncodeInput::from(clean(&format!("{prefix}{text}"))), *skipped)
            }
            Input::Pair(query, document) => ((clean(query), clean(document)).into(), 0),
        };
        let (texts, skipped): (Vec<_>, Vec<_>) = inputs.map(prepare).unzip();
        let encoded = self.tokenizer.encode_batch_fast(texts, true);
        let encoded = encoded.map_err(|error| Error::Request(format!("cannot tokenise a text: {error}")))?;
        let mut order: Vec<_> = (0..encoded.len()).collect();
        order.sort_by_key(|&index| (encoded[index].len(), skipped[index]));

        let mut outputs = vec![Vec::new(); order.len()];
        let mut rest = &order[..];
        let mut batch_tokens = self.network.batch_tokens;
        while !rest.is_empty() {
            let mut tokens = 0;
            let fits = |&&index: &&usize| (tokens < batch_tokens, tokens += encoded[index].len()).0;
            let (batch, later) = rest.split_at(rest.iter().take_while(fits).count());
            let texts: Vec<_> = batch.iter().map(|&index| (&encoded[index], skipped[index])).collect();
            let rows = match guarded(|| self.run_batch(&texts)).flatten() {
                Ok(rows) => rows,
                Err(error) if is_out_of_memory(&error) && batch.len() > 1 => {
                    batch_tokens = texts[..batch.len() / 2].iter().map(|(text, _)| text.len()).sum::<usize>().max(1);
                    continue;
                }
                Err(error) => return Err(Error::Backend(torch_message(&error))),
            };
            if rows.iter().any(|value| !value.is_finite()) {
                return Err(Error::Backend("the encoder gave NaN; its checkpoint may be damaged".into()));
            }
            batch
                .iter()
                .zip(rows.chunks(rows.len() / batch.len()))
                .for_each(|(&index, row)| outputs[index] = row.into());
            rest = later;
        }
        Ok(outputs)
    }

    fn run_batch(&self, texts: &[(&Encoding, usize)]) -> Result<Vec<f32>, TchError> {
        let hidden = self.network.forward(&texts.iter().map(|text| text.0).collect::<Vec<_>>())?;
        let mut start = 0;
        let mut pooled = Vec::new();
        for alike in texts.chunk_by(|a, b| (a.0.len(), a.1) == (b.0.len(), b.1)) {
            let count = alike.len() as i64;
            let length = alike[0].0.len() as i64;
            let all = hidden.f_narrow(0, start, count * length)?.f_view([count, length, -1])?;
            let skipped = (alike[0].1 as i64).min(length - 1);
            let own = all.f_narrow(1, skipped, length - skipped)?;
            let pool = |pooling: &Pooling| match pooling {
                Pooling::First => own.f_select(1, 0),
                Pooling::Last => all.f_select(1, -1),
                Pooling::Max => own.f_amax([1], false),
                Pooling::Mean => own.f_mean_dim(1, false, Kind::Float),
                Pooling::MeanSqrtLength => {
                    own.f_sum_dim_intlist(1, false, Kind::Float)?.f_div_scalar(((length - skipped) as f64).sqrt())
                }
            };
            pooled.push(Tensor::f_cat(&self.poolings.iter().map(pool).collect::<Result<Vec<_>, _>>()?, 1)?);
            start += count * length;
        }
        let mut rows = self.network.classify(Tensor::f_cat(&pooled, 0)?)?;
        if self.normalise {
            rows = rows.f_div(&rows.f_norm_scalaropt_dim(2, [1], true)?.f_clamp_min(1e-12)?)?;
        }
        if self.sigmoid {
            rows = rows.f_sigmoid()?;
        }
        Vec::try_from(rows.f_flatten(0, -1)?.f_to(Device::Cpu)?)
    }
}
