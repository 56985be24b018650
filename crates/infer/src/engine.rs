//! Loading a model onto its own thread, and the handle to it.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

use branchwise_lm::{Error, Model, Result};
use crossbeam_channel::{Receiver, unbounded};
use parking_lot::Mutex;
use tch::Device;

use crate::EngineSettings;
use crate::device::{Elastic, Turn, free_bytes, parse_device};
use crate::replace::Replacement;
use crate::requests::Frontend;
use crate::settings::KernelChoice;
use crate::startup::{Loaded, load};
use crate::worker::{Message, Status, Worker};

/// A loaded model. It stays loaded until it is closed, or until this and every [`Model`] from it are dropped.
pub struct Engine {
    frontend: Arc<Frontend>,
    model: Model,
    device: Device,
    free_before: Option<u64>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Engine {
    /// Loads a model, downloading it first if need be. This blocks.
    pub fn load(settings: &EngineSettings) -> Result<Self> {
        Self::load_together(std::slice::from_ref(settings)).map(|mut all| all.remove(0)).map_err(|(_, error)| error)
    }

    /// Loads several models, none of which counts on having its device to itself. An error comes with its model's
    /// position. This blocks.
    pub fn load_together(all: &[EngineSettings]) -> Result<Vec<Self>, (usize, Error)> {
        Self::load_with(all, KernelChoice::from_environment().map_err(|error| (0, error))?)
    }

    /// An engine that plans the GPU's steps for this model, counts their launches and computes nothing, so
    /// that the host's own time can be measured. It needs no card and no weights. Its answers mean nothing.
    pub fn load_idle(settings: &EngineSettings) -> Result<Self> {
        let (device, dtype) = ("cpu".into(), Some("bf16".into()));
        let settings = EngineSettings { device, dtype, adapter: None, quantize: None, ..settings.clone() };
        Self::load_with(&[settings], KernelChoice::Idle).map(|mut all| all.remove(0)).map_err(|(_, error)| error)
    }

    fn load_with(all: &[EngineSettings], choice: KernelChoice) -> Result<Vec<Self>, (usize, Error)> {
        let start = |(index, settings)| Self::start(settings, choice, all.len() == 1).map_err(|error| (index, error));
        all.iter().enumerate().map(start).collect()
    }

    fn start(given: &EngineSettings, choice: KernelChoice, is_alone: bool) -> Result<Self> {
        let (mut settings, shape) = given.resolve()?;
        if matches!(choice, KernelChoice::Interpreter { .. }) && settings.device.trim().eq_ignore_ascii_case("auto") {
            settings.device = "cpu".into();
        }
        let device = parse_device(&settings.device)?;
        // A preset's budget is for a device of its own. A card may be shared at any time, and has the same by default.
        if !is_alone || device.is_cuda() {
            settings.kv_cache.clone_from(&given.kv_cache);
        }
        let free_before = if device.is_cuda() { free_bytes(device) } else { None };
        let (tell_loaded, loaded) = unbounded();
        // Loading happens there too: `no_grad` and the OpenMP team both belong to a thread.
        let thread = std::thread::Builder::new().name("branchwise-engine".into()).spawn(move || {
            let _no_grad = tch::no_grad_guard();
            let status = Arc::<Mutex<Status>>::default();
            let Loaded { worker, vocabulary, info, least_cache_bytes, arrival } =
                match load(&settings, device, choice, shape, status.clone()) {
                    Ok(loaded) => loaded,
                    Err(error) => return drop(tell_loaded.send(Err(error))),
                };
            let (outbox, inbox) = unbounded();
            let frontend = Arc::new(Frontend::new(vocabulary, info, outbox, status.clone()));
            let cache =
                Cache { frontend: Arc::downgrade(&frontend), status: status.clone(), least_bytes: least_cache_bytes };
            let _tenancy = arrival.move_in(Some(Box::new(cache)));
            let _ = tell_loaded.send(Ok(frontend));
            serve(worker, inbox, &status);
        });
        let thread = thread.map_err(|error| Error::Load(format!("cannot start the engine's thread: {error}")))?;
        let frontend = loaded.recv().map_err(|_| Error::Load("the engine crashed while loading".into()))??;
        Ok(Self {
            model: Model::new(frontend.clone()),
            frontend,
            device,
            free_before,
            thread: Mutex::new(Some(thread)),
        })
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

    /// Takes the weights of another checkpoint of the same model, without an adapter. Requests in flight end on the old
    /// ones, later ones wait, and the cache is cleared. The tokenizer and the chat template stay. This blocks.
    pub fn load_weights(&self, name: &str) -> Result<()> {
        self.replace(Replacement::Weights(name.into()))
    }

    /// Takes another adapter, or none, as [`load_weights`](Self::load_weights) takes weights.
    pub fn load_adapter(&self, name: Option<&str>) -> Result<()> {
        self.replace(Replacement::Adapter(name.map(Into::into)))
    }

    fn replace(&self, replacement: Replacement) -> Result<()> {
        // The engine frees its memory for a while, and no other model may take that.
        let _turn = Turn::take(self.device);
        let (done, await_done) = std::sync::mpsc::channel();
        let _ = self.frontend.outbox.send(Message::Replace(replacement, done));
        await_done.recv().map_err(|_| self.frontend.stopped())?
    }

    /// Turns drafting on or off for the steps to come.
    pub fn set_drafting(&self, drafting: bool) {
        let _ = self.frontend.outbox.send(Message::Drafting(drafting));
    }

    /// On a GPU, how much more of its memory is in use than before this engine loaded. libtorch keeps
    /// what it has once taken, so this is also the peak.
    pub fn device_memory_bytes(&self) -> Option<u64> {
        Some(self.free_before?.saturating_sub(free_bytes(self.device)?))
    }

    /// Frees the model once the running step ends. Pending and later requests fail. This blocks.
    pub fn close(&self) {
        let _ = self.frontend.outbox.send(Message::Close);
        if let Some(thread) = self.thread.lock().take() {
            let _ = thread.join();
        }
    }
}

/// An engine's KV cache, as the others on its card see it. It does not keep the engine alive.
struct Cache {
    frontend: Weak<Frontend>,
    status: Arc<Mutex<Status>>,
    least_bytes: u64,
}

impl Elastic for Cache {
    fn bytes(&self) -> u64 {
        self.status.lock().cache_bytes
    }

    fn least_bytes(&self) -> u64 {
        // A sequence in flight needs room to go on, too.
        self.least_bytes.max(2 * self.status.lock().needed_cache_bytes)
    }

    fn resize(&self, bytes: u64) {
        let Some(frontend) = self.frontend.upgrade() else { return };
        let (done, await_done) = std::sync::mpsc::channel();
        let _ = frontend.outbox.send(Message::Resize(bytes, done));
        let _ = await_done.recv();
    }
}

/// Runs the worker. If it fails, the cause is recorded before its jobs are dropped, so every waiter learns it.
fn serve(mut worker: Worker, inbox: Receiver<Message>, status: &Mutex<Status>) {
    if std::panic::catch_unwind(AssertUnwindSafe(|| worker.run(&inbox))).is_err() {
        status.lock().failure = Some("an internal error occurred".into());
    }
    drop(worker);
    status.lock().cache_bytes = 0;
}
