use branchwise_lm::{Error, Result};
use clap::ArgAction;
use include_dir::{Dir, include_dir};
use serde::{Deserialize, Serialize};

use crate::kernel::Isa;

type Variables = serde_json::Map<String, serde_json::Value>;

static PRESETS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../../models");

/// Which model to load, and how. An experiment's `[model]` table, the flags of every command that loads a model and
/// Python's keywords are these.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(about = None, long_about = None, next_help_heading = "How the model is loaded")]
#[non_exhaustive]
pub struct EngineSettings {
    /// A folder, a preset or a Hub id, tried in that order
    #[arg(skip)]
    pub name: String,
    /// A Hub branch, tag or commit
    #[arg(long)]
    pub revision: Option<String>,
    /// The folder or Hub id of a PEFT LoRA adapter to merge
    #[arg(long, value_name = "NAME")]
    pub adapter: Option<String>,
    /// auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    pub device: String,
    /// f32, bf16, f16, or fastest for bf16 where the device has it [default: f32 on a CPU, bf16 on a GPU]
    #[arg(long)]
    pub dtype: Option<String>,
    /// int8 quantises the weights as they load, on a CPU
    #[serde(skip_serializing_if = "Option::is_none")]
    #[arg(long, value_name = "TYPE")]
    pub quantize: Option<String>,
    /// The KV budget: a size (2GiB), a share of the free memory (40%) or a count (4096 tokens)
    #[arg(long, value_name = "SIZE")]
    pub kv_cache: Option<String>,
    /// The longest sequence to accept, if shorter than the model's own limit
    #[arg(long, value_name = "N")]
    pub context_tokens: Option<usize>,
    /// The most tokens in one forward pass
    #[arg(long, value_name = "N")]
    pub batch_tokens: Option<usize>,
    /// The CPU threads that compute
    #[arg(long, value_name = "N")]
    pub threads: Option<usize>,
    /// Guess predictable text and verify it in one pass. The output is the same either way
    #[arg(long = "no-drafting", action = ArgAction::SetFalse, help = "Do not guess predictable text ahead")]
    pub drafting: bool,
    /// Use seeded random weights in the model's shape, and a byte tokenizer. A preset then needs no download
    #[arg(long)]
    pub random_weights: bool,
    /// Use its chat template. Some base models ship one that they were not trained on
    #[arg(long = "no-chat", action = ArgAction::SetFalse, help = "Do not use its chat template")]
    pub chat: bool,
    /// Further variables for the chat template, such as {"enable_thinking": false}
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = |text: &str| serde_json::from_str::<Variables>(text))]
    pub chat_template_kwargs: Variables,
    /// The day that the chat template is told, as in 2025-01-31 [default: that on which the model loads]
    #[arg(long)]
    pub date: Option<String>,
}

impl Default for EngineSettings {
    fn default() -> Self {
        Self {
            name: String::new(),
            revision: None,
            adapter: None,
            device: "auto".into(),
            dtype: None,
            quantize: None,
            kv_cache: None,
            context_tokens: None,
            batch_tokens: None,
            threads: None,
            drafting: true,
            random_weights: false,
            chat: true,
            chat_template_kwargs: serde_json::Map::new(),
            date: None,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Preset {
    name: String,
    dtype: Option<String>,
    kv_cache: Option<String>,
    /// The model's `config.json`, as far as random weights need it.
    shape: serde_json::Value,
}

impl EngineSettings {
    /// The default settings for a folder, a preset or a Hub id.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub(crate) fn today(&self) -> Result<jiff::civil::Date> {
        let Some(text) = &self.date else { return Ok(jiff::ZonedDateTime::now().date()) };
        text.parse().map_err(|_| Error::Load(format!("date must look like \"2025-01-31\", not `{text}`")))
    }

    /// Checks the settings and fills them in from the preset that they name, whose shape it also returns.
    pub(crate) fn resolve(&self) -> Result<(Self, Option<serde_json::Value>)> {
        if self.name.trim().is_empty() {
            return Err(Error::Load("the model needs a name: a Hub id, a folder or a preset".into()));
        }
        let counts =
            [("context_tokens", self.context_tokens), ("batch_tokens", self.batch_tokens), ("threads", self.threads)];
        if let Some((key, _)) = counts.iter().find(|(_, count)| *count == Some(0)) {
            return Err(Error::Load(format!("{key} must be at least 1")));
        }
        let file = PRESETS.get_file(format!("{}.toml", self.name.to_lowercase()));
        let file = match file {
            Some(file) if !std::path::Path::new(&self.name).is_dir() => file,
            _ => return Ok((self.clone(), None)),
        };
        let preset: Preset = toml::from_slice(file.contents())
            .map_err(|error| Error::Load(format!("the preset {} is damaged: {error}", self.name)))?;
        let dtype = self.dtype.clone().or(preset.dtype);
        let kv_cache = self.kv_cache.clone().or(preset.kv_cache);
        Ok((Self { name: preset.name, dtype, kv_cache, ..self.clone() }, Some(preset.shape)))
    }
}

/// The kernels that `BRANCHWISE_KERNEL` asks for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum KernelChoice {
    Best,
    Cpu(Isa),
    Libtorch,
    /// The GPU's kernels, on the CPU. The start-up check takes most of a short test's time there.
    Interpreter {
        checked: bool,
    },
    /// The GPU's step with a launcher that does nothing. Only [`Engine::load_idle`](crate::Engine::load_idle) asks.
    Idle,
}

impl KernelChoice {
    pub(crate) fn from_environment() -> Result<Self> {
        match std::env::var("BRANCHWISE_KERNEL").unwrap_or_default().trim().to_lowercase().as_str() {
            "" => Ok(Self::Best),
            "avx512" => Ok(Self::Cpu(Isa::Avx512)),
            "avx2" => Ok(Self::Cpu(Isa::Avx2)),
            "libtorch" => Ok(Self::Libtorch),
            "interpreter" => Ok(Self::Interpreter { checked: true }),
            "interpreter-unchecked" => Ok(Self::Interpreter { checked: false }),
            other => Err(Error::Load(format!(
                "BRANCHWISE_KERNEL is `{other}`: use avx512, avx2, libtorch or interpreter, or leave it unset"
            ))),
        }
    }
}

/// The ways in which `tools/with-card` runs a stand-in for a card that the engine must know of.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum StandIn {
    /// It computes, but the start-up check is not worth its time.
    Unchecked,
    /// It computes nothing, and every answer is zero.
    Hollow,
}

impl StandIn {
    pub(crate) fn on(device: tch::Device) -> Option<Self> {
        match std::env::var("BRANCHWISE_STAND_IN").ok()?.as_str() {
            "unchecked" if device.is_cuda() => Some(Self::Unchecked),
            "hollow" if device.is_cuda() => Some(Self::Hollow),
            _ => None,
        }
    }
}

/// The names of the bundled model presets.
pub fn presets() -> Vec<&'static str> {
    PRESETS.files().filter_map(|file| file.path().to_str()?.strip_suffix(".toml")).collect()
}
