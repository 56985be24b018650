//! `branchwise serve`: a model and its searches behind OpenAI's API.

use std::time::Duration;

use branchwise_infer::{Engine, EngineSettings, LocalEncoders};
use branchwise_input::at;
use branchwise_lm::Encoders;
use branchwise_remote::{KEY_VARIABLE, key_in};
use branchwise_retrieve::DEFAULT_EMBEDDER;
use branchwise_serve::{Limits, Listener, Offer};
use branchwise_task::{Error, Result};
use clap::value_parser;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tokio::sync::watch;

use crate::models::named;
use crate::{Verdict, output};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A Hub id, a folder or a preset
    #[arg(long, value_name = "NAME")]
    model: String,
    /// The name that clients ask for [default: that of --model]
    #[arg(long, value_name = "NAME")]
    served_name: Option<String>,
    /// Any but a loopback address needs a key in BRANCHWISE_API_KEY
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1")]
    host: String,
    /// 0 takes any that is free
    #[arg(long, value_name = "N", default_value_t = 8000)]
    port: u16,
    /// Also serve embeddings, from all-MiniLM-L6-v2 unless another is named
    #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = DEFAULT_EMBEDDER)]
    embedder: Option<String>,
    /// A reward model that rates a search's steps
    #[arg(long, value_name = "NAME")]
    judge: Option<String>,
    /// The most sequences that run or wait. Further requests get 429
    #[arg(long, value_name = "N", default_value_t = 2048, value_parser = value_parser!(u32).range(1..))]
    queue: u32,
    /// The largest body of a request
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u32).range(1..=1024))]
    body_mib: u32,
    /// The most memory that a request's sequences and replies may take
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u32).range(1..=1 << 20))]
    reply_mib: u32,
    /// The most sequences that one search has at a time. 0 allows no search
    #[arg(long, value_name = "N", default_value_t = 64)]
    search_width: u32,
    /// The most distinct tokens of one search
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = value_parser!(u64).range(1..))]
    search_tokens: u64,
    /// The most time of one search
    #[arg(long, value_name = "N", default_value_t = 300, value_parser = value_parser!(u32).range(1..))]
    search_seconds: u32,
    /// How long running requests may take after SIGTERM or Ctrl-C
    #[arg(long, value_name = "N", default_value_t = 60)]
    drain_seconds: u32,
    #[command(flatten)]
    engine: EngineSettings,
}

impl Arguments {
    fn load(&self) -> Result<Offer> {
        let main = named(&self.engine, &self.model);
        let device = main.device.clone();
        let mut settings = vec![main];
        if let Some(name) = &self.judge {
            let mut judge = EngineSettings::new(name);
            judge.device.clone_from(&device);
            judge.dtype.clone_from(&self.engine.dtype);
            judge.quantize.clone_from(&self.engine.quantize);
            judge.threads = self.engine.threads;
            settings.push(judge);
        }
        let engines = Engine::load_together(&settings).map_err(|(_, error)| Error::from(error))?;
        let load =
            |name: &String| LocalEncoders::new(&device).embedder(name, None).map(|embedder| (name.clone(), embedder));
        Ok(Offer {
            name: self.served_name.clone().unwrap_or_else(|| self.model.clone()),
            model: engines[0].model(),
            embedder: self.embedder.as_ref().map(load).transpose()?,
            judge: engines.get(1).map(Engine::model),
        })
    }
}

pub(crate) async fn serve(arguments: Arguments) -> Result<Verdict> {
    let key = key_in(KEY_VARIABLE);
    let listener = Listener::bind(&arguments.host, arguments.port, key.as_deref()).await?;
    let offer = arguments.load()?;
    if let Some(judge) = &offer.judge {
        judge.reward("A reply.", &Default::default()).await.map_err(at("--judge must be a reward model"))?;
    }
    let limits = Limits {
        queue: arguments.queue as usize,
        body_bytes: (arguments.body_mib as usize) << 20,
        reply_bytes: (arguments.reply_mib as usize) << 20,
        search_width: arguments.search_width.min(arguments.queue) as usize,
        search_tokens: arguments.search_tokens,
        search_seconds: arguments.search_seconds.into(),
    };
    let mut signals = count_signals().map_err(at("cannot watch for signals"))?;
    let needs = if key.is_some() { ", to those who have the key in BRANCHWISE_API_KEY" } else { "" };
    output::note(format!("Serving {}{needs}.", offer.name));
    output::print(format!("http://{}/v1", listener.address))?;

    let mut first = signals.clone();
    let serving = listener.serve(offer, limits, async move { _ = first.wait_for(|&count| count > 0).await });
    let patience_ends = async {
        _ = signals.wait_for(|&count| count > 0).await;
        output::note("Finishing the running requests. Another signal ends them.");
        let limit = Duration::from_secs(arguments.drain_seconds.into());
        _ = tokio::time::timeout(limit, signals.wait_for(|&count| count > 1)).await;
    };
    tokio::select! {
        ended = serving => ended.map(|()| Verdict::Yes).map_err(Error::from),
        () = patience_ends => Ok(Verdict::No),
    }
}

fn count_signals() -> std::io::Result<watch::Receiver<usize>> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let (counter, counted) = watch::channel(0);
    std::thread::Builder::new()
        .spawn(move || signals.forever().for_each(|_| counter.send_modify(|count| *count += 1)))?;
    Ok(counted)
}
