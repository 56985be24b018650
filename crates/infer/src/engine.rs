//! Loading a model onto its own thread, and the handle to it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::thread::JoinHandle;

use branchwise_lm::{Error, Model, ModelInfo, Result, Token};
use branchwise_schedule::Limits;
use crossbeam_channel::{Receiver, Sender, unbounded};
use parking_lot::Mutex;
use serde_json::Value;
use tch::Device;

use crate::checkpoint::{Config, Source, Weights};
use crate::device::{
    CacheBudget, Sharing, Tuning, device_label, dtype_label, free_bytes, parse_device, parse_dtype, release_memory,
    use_threads,
};
use crate::model::{AttentionKernel, Network, Placement, Transformer};
use crate::requests::{Frontend, Vocabulary};
use crate::text::{ChatTemplate, Tokenizer};
use crate::worker::{Message, Options, Status, Worker};
use crate::{EngineSettings, diagnose, torch_message};

/// A loaded model. It stays loaded until it is closed, or until this and every [`Model`] from it are dropped.
pub struct Engine {
    frontend: Arc<Frontend>,
    model: Model,
    free_before: Option<(Device, u64)>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Engine {
    /// Loads a model, downloading it first if need be. This blocks.
    pub fn load(settings: &EngineSettings) -> Result<Self> {
        Self::load_together(std::slice::from_ref(settings)).map(|mut all| all.remove(0)).map_err(|(_, error)| error)
    }

    /// Loads several models: all their weights first, so that no KV pool takes the room of a later one.
    /// An error comes with its model's position. This blocks.
    pub fn load_together(all: &[EngineSettings]) -> Result<Vec<Self>, (usize, Error)> {
        let start = |(index, settings)| Loading::start(settings, all.len() == 1).map_err(|error| (index, error));
        let loading: Vec<_> = all.iter().enumerate().map(start).collect::<Result<_, _>>()?;
        let needs: Vec<_> = loading.iter().map(|it| (it.device, it.working_bytes)).collect();
        let finish = |(index, loading): (usize, Loading)| {
            let on_device = |count| needs.iter().take(count).filter(|need| need.0 == loading.device).map(|need| need.1);
            let sharing = Sharing {
                working_bytes: on_device(all.len()).sum(),
                models: on_device(all.len()).count() as u64,
                turn: on_device(index).count() as u64,
            };
            loading.finish(sharing).map_err(|error| (index, error))
        };
        loading.into_iter().enumerate().map(finish).collect()
    }

    /// The handle through which the model is asked.
    pub fn model(&self) -> Model {
        self.model.clone()
    }

    /// Forgets every cached token that no request is using, as a benchmark's cold start needs. This blocks.
    pub fn clear_cache(&self) {
        let (done, await_done) = std::sync::mpsc::channel();
        if self.frontend.outbox.send(Message::ClearCache(done)).is_ok() {
            let _ = await_done.recv();
        }
    }

    /// Turns drafting on or off for the steps to come.
    pub fn set_drafting(&self, drafting: bool) {
        let _ = self.frontend.outbox.send(Message::Drafting(drafting));
    }

    /// On a GPU, how much more of its memory is in use than before this engine loaded. libtorch keeps
    /// what it has once taken, so this is also the peak.
    pub fn device_memory_bytes(&self) -> Option<u64> {
        let (device, before) = self.free_before?;
        Some(before.saturating_sub(free_bytes(device)?))
    }

    /// Frees the model once the running step ends. Pending and later requests fail. This blocks.
    pub fn close(&self) {
        let _ = self.frontend.outbox.send(Message::Close);
        if let Some(thread) = self.thread.lock().take() {
            let _ = thread.join();
        }
    }
}

/// A model whose weights are loaded. Its thread waits to be told how the device is shared.
struct Loading {
    device: Device,
    working_bytes: u64,
    free_before: Option<(Device, u64)>,
    sharing: Sender<Sharing>,
    loaded: Receiver<Result<Arc<Frontend>>>,
    thread: JoinHandle<()>,
}

impl Loading {
    fn start(given: &EngineSettings, alone: bool) -> Result<Self> {
        let (mut settings, shape) = given.resolve()?;
        if !alone {
            // A preset's budget is for a device of its own.
            settings.kv_cache.clone_from(&given.kv_cache);
        }
        let device = parse_device(&settings.device)?;
        let free_before = device.is_cuda().then(|| Some((device, free_bytes(device)?))).flatten();
        let ((tell_needs, needs), (sharing, await_sharing)) = (unbounded(), unbounded());
        let (tell_loaded, loaded) = unbounded();
        // Loading happens there too: `no_grad` and the OpenMP team both belong to a thread.
        let thread = std::thread::Builder::new().name("branchwise-engine".into()).spawn(move || {
            let (_no_grad, status) = (tch::no_grad_guard(), Arc::<Mutex<Status>>::default());
            let share =
                move |working_bytes| tell_needs.send(working_bytes).ok().and_then(|()| await_sharing.recv().ok());
            match load(&settings, device, shape, status.clone(), share) {
                Ok((worker, vocabulary, info)) => {
                    let (outbox, inbox) = unbounded();
                    let _ = tell_loaded.send(Ok(Arc::new(Frontend::new(vocabulary, info, outbox, status.clone()))));
                    serve(worker, &inbox, &status);
                }
                Err(error) => drop(tell_loaded.send(Err(error))),
            }
            release_memory(device);
        });
        let thread = thread.map_err(|error| Error::Load(format!("cannot start the engine's thread: {error}")))?;
        let failure = |_| loaded.recv().ok().and_then(Result::err).unwrap_or_else(crashed);
        let working_bytes = needs.recv().map_err(failure)?;
        Ok(Self { device, working_bytes, free_before, sharing, loaded, thread })
    }

    fn finish(self, sharing: Sharing) -> Result<Engine> {
        let _ = self.sharing.send(sharing);
        let frontend = self.loaded.recv().map_err(|_| crashed())??;
        let (model, thread) = (Model::new(frontend.clone()), Mutex::new(Some(self.thread)));
        Ok(Engine { model, frontend, free_before: self.free_before, thread })
    }
}

fn crashed() -> Error {
    Error::Load("the engine crashed while loading".into())
}

/// Runs the worker. If it fails, the cause is recorded before its jobs are dropped, so every waiter learns it.
fn serve(mut worker: Worker, inbox: &Receiver<Message>, status: &Mutex<Status>) {
    let failure = match std::panic::catch_unwind(AssertUnwindSafe(|| worker.run(inbox))) {
        Ok(outcome) => outcome.err().map(|error| torch_message(&error)),
        Err(_) => Some("an internal error occurred".into()),
    };
    status.lock().failure = failure;
}

/// Between the weights and the KV pool, `share` is told the working memory that the model needs.
fn load(
    settings: &EngineSettings,
    device: Device,
    shape: Option<Value>,
    status: Arc<Mutex<Status>>,
    share: impl FnOnce(u64) -> Option<Sharing>,
) -> Result<(Worker, Vocabulary, ModelInfo)> {
    let placement = Placement::new(device, parse_dtype(settings.dtype.as_deref(), device)?);
    let budget = CacheBudget::parse(settings.kv_cache.as_deref())?;
    use_threads(settings.threads);

    let (source, json) = match shape {
        Some(shape) if settings.random_weights => (None, shape),
        _ => {
            let source = Source::open(&settings.name, settings.revision.as_deref(), "config.json")?;
            let json = source.required_json("config.json")?;
            (Some(source), json)
        }
    };
    let config = Config::parse(&json, settings.context_tokens)
        .map_err(|cause| Error::Load(format!("{}/config.json: {cause}", settings.name)))?;
    let ((tokenizer, chat, mut eos), weights) = match &source {
        _ if settings.random_weights && settings.adapter.is_some() => {
            return Err(Error::Load("an adapter cannot be merged into random weights".into()));
        }
        Some(source) if !settings.random_weights => {
            (read_text_files(source, &json)?, Weights::open(source, settings.adapter.as_deref(), device)?)
        }
        _ => {
            let tokenizer = Tokenizer::of_bytes().map_err(Error::Load)?;
            ((tokenizer, ChatTemplate::new(None, &Value::Null), vec![256]), Weights::random(device)?)
        }
    };
    eos.retain(|&token| i64::from(token) < config.vocab_size);
    let kernel = if device.is_cuda() { diagnose::trusted_kernel(&config, placement) } else { AttentionKernel::Fused };
    let network = Network::load(config, weights, placement)?;

    let mut tuning = Tuning::of(device);
    if kernel == AttentionKernel::Plain {
        // It stores every score.
        tuning.batch_tokens /= 16;
    }
    tuning.batch_tokens = settings.batch_tokens.unwrap_or(tuning.batch_tokens).min(1 << 20);
    release_memory(device);
    let sharing = share(network.working_bytes(&tuning)).ok_or_else(|| Error::Load("loading was given up".into()))?;
    let cache_tokens = budget.tokens(device, network.token_bytes(), sharing)?;
    let mut info = ModelInfo::default();
    info.name.clone_from(&settings.name);
    info.digest = match source.as_ref().filter(|_| !settings.random_weights) {
        Some(source) => source.digest()?,
        None => format!("random weights of {}", settings.name),
    };
    if let Some(adapter) = &settings.adapter {
        info.digest = format!("{}+{}", info.digest, Source::open(adapter, None, "adapter_config.json")?.digest()?);
    }
    info.revision = source.and_then(|source| source.revision());
    info.adapter.clone_from(&settings.adapter);
    info.device = device_label(device);
    info.dtype = dtype_label(placement.kind).into();
    info.context_tokens = network.config.context_tokens;
    info.chat = chat.is_usable();
    info.vocab_size = network.config.vocab_size as usize;
    info.cache_tokens = cache_tokens;
    info.cache_bytes = cache_tokens as u64 * network.token_bytes();
    info.weight_bytes = network.weight_bytes();
    info.batch_tokens = tuning.batch_tokens;

    let (head, pad_token) = (network.config.head, network.config.pad_token);
    let vocabulary = Vocabulary { tokenizer: Arc::new(tokenizer), chat, eos, head, pad_token };
    let options = Options {
        limits: Limits { cache_tokens, batch_tokens: info.batch_tokens, sequences: tuning.sequences },
        drafting: settings.drafting,
        draft_rows: tuning.draft_rows,
        // The variable lets tests take the GPU's order of work on a CPU.
        plan_ahead: device.is_cuda() || std::env::var_os("BRANCHWISE_PLAN_AHEAD").is_some(),
    };
    let model = Transformer::new(network, cache_tokens, kernel, tuning)
        .map_err(|error| Error::Load(format!("cannot allocate the KV cache: {}", torch_message(&error))))?;
    Ok((Worker::new(model, options, status), vocabulary, info))
}

/// The tokenizer, the chat template and the end-of-text tokens.
fn read_text_files(source: &Source, config: &Value) -> Result<(Tokenizer, ChatTemplate, Vec<Token>)> {
    const TOKENIZER: &str = "tokenizer.json";
    let text = source.text(TOKENIZER)?.ok_or_else(|| source.lacks(TOKENIZER))?;
    let tokenizer = Tokenizer::new(&text).map_err(|cause| source.fault(TOKENIZER, cause))?;
    let tokenizer_config = source.json("tokenizer_config.json")?.unwrap_or_default();
    let chat = ChatTemplate::new(source.text("chat_template.jinja")?, &tokenizer_config);
    let generation = source.json("generation_config.json")?.unwrap_or_default();
    let listed = [&generation["eos_token_id"], &config["eos_token_id"]].into_iter().find(|ids| !ids.is_null());
    let listed = listed.into_iter().flat_map(|ids| ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice));
    let mut eos: Vec<_> = listed.filter_map(Value::as_u64).map(|token| token as Token).collect();
    eos.extend(chat.eos_token().and_then(|name| tokenizer.special_token(name)).filter(|token| !eos.contains(token)));
    Ok((tokenizer, chat, eos))
}
