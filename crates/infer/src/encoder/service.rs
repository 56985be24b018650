//! An encoder on a thread of its own, which answers all waiting requests in shared batches.

use branchwise_lm::{EmbedderInfo, Error, Result};
use crossbeam_channel::{Receiver, Sender, unbounded};
use tch::Device;
use tokio::sync::oneshot;

use super::parts::Splitter;
use super::pipeline::{Input, Pipeline};
use crate::checkpoint::Source;
use crate::device::{parse_device, prepare_thread};

/// A long request is sent in parts of this many texts, so that it can be cancelled and others get a turn.
const PART: usize = 512;

struct Request {
    inputs: Vec<Input>,
    reply: oneshot::Sender<Result<Vec<Vec<f32>>>>,
}

/// The thread ends when this is dropped.
pub(super) struct Service {
    pub(super) info: EmbedderInfo,
    pub(super) splitter: Splitter,
    outbox: Sender<Request>,
}

fn crashed<E>(_: E) -> Error {
    Error::Backend("the encoder crashed".into())
}

impl Service {
    pub(super) fn start(
        name: &str,
        revision: Option<&str>,
        device: &str,
        load: fn(&Source, Device) -> Result<Pipeline>,
    ) -> Result<Self> {
        let name = name.to_owned();
        let revision = revision.map(str::to_owned);
        let device = parse_device(device)?;
        let open = move || {
            let source = Source::open(&name, revision.as_deref(), "config.json")?;
            let pipeline = load(&source, device)?;
            let mut info = EmbedderInfo::default();
            // An index stores the name, and may be opened from another folder.
            let folder = std::fs::canonicalize(&name).ok().filter(|folder| folder.is_dir());
            let name = folder.map_or(name, |folder| folder.to_string_lossy().into_owned());
            info.name = name;
            info.revision = source.revision();
            info.digest = source.digest()?;
            info.coarse_digest = source.coarse_digest()?;
            info.dimensions = pipeline.dimensions();
            Ok((pipeline, info))
        };
        let (outbox, inbox) = unbounded();
        let (tell_loaded, loaded) = unbounded();
        let thread = std::thread::Builder::new().name("branchwise-encoder".into()).spawn(move || {
            let _no_grad = tch::no_grad_guard();
            prepare_thread(None);
            match open() {
                Ok((pipeline, info)) => {
                    drop(tell_loaded.send(Ok((info, pipeline.splitter()))).map(|()| serve(&pipeline, &inbox)))
                }
                Err(error) => drop(tell_loaded.send(Err(error))),
            }
        });
        thread.map_err(|error| Error::Load(format!("cannot start the encoder's thread: {error}")))?;
        let (info, splitter) = loaded.recv().map_err(crashed)??;
        Ok(Self { info, splitter, outbox })
    }

    pub(super) async fn ask(&self, inputs: impl Iterator<Item = Input>) -> Result<Vec<Vec<f32>>> {
        let mut inputs = inputs.peekable();
        let mut outputs = Vec::new();
        while inputs.peek().is_some() {
            let (reply, answer) = oneshot::channel();
            self.outbox.send(Request { inputs: inputs.by_ref().take(PART).collect(), reply }).map_err(crashed)?;
            outputs.extend(answer.await.map_err(crashed)??);
        }
        Ok(outputs)
    }
}

fn serve(pipeline: &Pipeline, inbox: &Receiver<Request>) {
    while let Ok(first) = inbox.recv() {
        let requests: Vec<_> =
            [first].into_iter().chain(inbox.try_iter()).filter(|request| !request.reply.is_closed()).collect();
        let is_shared = requests.len() > 1;
        let mut outputs = pipeline.run(requests.iter().flat_map(|request| &request.inputs)).map(Vec::into_iter);
        for Request { inputs, reply } in requests {
            let own = match &mut outputs {
                Ok(all) => Ok(all.take(inputs.len()).collect()),
                // The fault may be another request's.
                Err(_) if is_shared => pipeline.run(inputs.iter()),
                Err(error) => Err(error.clone()),
            };
            let _ = reply.send(own);
        }
    }
}
