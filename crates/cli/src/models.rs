//! Opening the models that `[model]` tables describe: on the engine or on a server, once or as replicas.

use branchwise_infer::{Engine, EngineSettings, devices};
use branchwise_input::{Table, parse_table, to_table};
use branchwise_lm::Model;
use branchwise_remote::{ServerSettings, assign_default_key, connect};
use branchwise_task::{Error, Result};
use serde_json::Value;

/// The default where a model must follow instructions.
pub(crate) const INSTRUCT_MODEL: &str = "smollm2-360m-instruct";

/// A table's replicas, which a list under `url` or `device` makes several.
pub(crate) enum Replicas {
    Engines(Vec<EngineSettings>),
    Servers(Vec<ServerSettings>),
}

impl Replicas {
    pub(crate) fn read(table: &Table) -> Result<Self> {
        let mut table = table.clone();
        if table.contains_key("url") {
            // That leaves the choice to the device, as a server does. So a bundled experiment can be given a `url`.
            table.retain(|key, value| key != "dtype" || value != "fastest");
            return Ok(Self::Servers(each(&table, "url")?));
        }
        if table.get("device").and_then(Value::as_str).is_some_and(|device| device.eq_ignore_ascii_case("all")) {
            let gpus: Vec<_> =
                devices(false).into_iter().map(|found| found.device).filter(|name| name != "cpu").collect();
            table["device"] = if gpus.is_empty() { "auto".into() } else { gpus.into() };
        }
        let mut engines: Vec<EngineSettings> = each(&table, "device")?;
        if engines.len() > 1 {
            let share = std::thread::available_parallelism().map_or(1, usize::from) / engines.len();
            engines.iter_mut().for_each(|engine| _ = engine.threads.get_or_insert(share.max(1)));
        }
        Ok(Self::Engines(engines))
    }
}

/// The table once for each value under `key`.
fn each<T: serde::de::DeserializeOwned>(table: &Table, key: &str) -> Result<Vec<T>> {
    let Some(Value::Array(values)) = table.get(key) else { return Ok(vec![parse_table(table, &["url"])?]) };
    if values.is_empty() {
        return Err(Error::of_key(key, "the list is empty"));
    }
    let with = |value: &Value| table.clone().into_iter().chain([(key.to_owned(), value.clone())]).collect();
    values.iter().map(|value| Ok(parse_table(&with(value), &["url"])?)).collect()
}

/// This blocks, and needs a tokio runtime of several threads.
pub(crate) fn open(tables: &[&Table]) -> Result<Vec<Vec<Model>>, (usize, Error)> {
    let mut models = vec![Vec::new(); tables.len()];
    let mut served = Vec::new();
    let mut owners = Vec::new();
    let mut engines = Vec::new();
    for (index, table) in tables.iter().enumerate() {
        match Replicas::read(table).map_err(|error| (index, error))? {
            Replicas::Servers(servers) => served.push((index, servers)),
            Replicas::Engines(replicas) => {
                owners.extend(replicas.iter().map(|_| index));
                engines.extend(replicas);
            }
        }
    }
    assign_default_key(&mut Vec::from_iter(served.iter_mut().map(|(_, servers)| servers)))
        .map_err(|error| (served[0].0, error.into()))?;
    for (index, servers) in served {
        models[index] = connect_all(&servers).map_err(|error| (index, error))?;
    }
    let loaded = Engine::load_together(&engines).map_err(|(engine, error)| (owners[engine], error.into()))?;
    loaded.iter().zip(owners).for_each(|(engine, owner)| models[owner].push(engine.model()));
    Ok(models)
}

fn connect_all(servers: &[ServerSettings]) -> Result<Vec<Model>> {
    let connecting = futures::future::try_join_all(servers.iter().map(connect));
    let models = tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(connecting))?;
    match models.iter().map(|model| model.info().digest).find(|other| *other != models[0].info().digest) {
        Some(other) => {
            Err(Error::Input(format!("the servers have different models: {} and {other}", models[0].info().digest)))
        }
        None => Ok(models),
    }
}

/// The settings that apply to a model on a server.
pub(crate) const FOR_SERVERS: [&str; 4] = ["context_tokens", "chat", "chat_template_kwargs", "model_name"];

/// How a command opens its one model, which may be on a server.
#[derive(clap::Args)]
pub(crate) struct ModelFlags {
    /// Which of a server's models to use, if it has several
    #[arg(long, value_name = "NAME")]
    model_name: Option<String>,
    #[command(flatten)]
    pub(crate) engine: EngineSettings,
}

impl ModelFlags {
    /// Opens a Hub id, a folder, a preset or a server's address.
    pub(crate) fn open(&self, name: &str) -> Result<Model> {
        if is_address(name) {
            // A command's encoders run on `device`.
            self.refuse_others_than(
                &[&FOR_SERVERS[..], &["device"]].concat(),
                "a server has loaded its model already",
            )?;
            let mut server = ServerSettings::new(name);
            server.name.clone_from(&self.model_name);
            server.context_tokens = self.engine.context_tokens;
            server.chat = self.engine.chat;
            server.chat_template_kwargs.clone_from(&self.engine.chat_template_kwargs);
            return Ok(connect_all(&[server])?.remove(0));
        } else if self.model_name.is_some() {
            return Err(Error::input("--model-name is for a server: give its URL as --model"));
        }
        Ok(Engine::load(&named(&self.engine, name))?.model())
    }

    /// Fails if any other setting was given, since it would have no effect for this reason.
    pub(crate) fn refuse_others_than(&self, allowed: &[&str], reason: &str) -> Result<()> {
        let defaults = to_table(EngineSettings::default());
        let given = to_table(&self.engine).into_iter().filter(|(key, value)| defaults.get(key) != Some(value));
        match given
            .map(|(key, _)| key)
            .chain(self.model_name.is_some().then(|| "model_name".into()))
            .find(|key| !allowed.contains(&key.as_str()))
        {
            Some(key) => Err(Error::of_key(&key, format!("{reason}, so leave it out"))),
            None => Ok(()),
        }
    }
}

pub(crate) fn is_address(name: &str) -> bool {
    name.starts_with("http://") || name.starts_with("https://")
}

/// The flags' settings, for the model of this name.
pub(crate) fn named(flags: &EngineSettings, name: &str) -> EngineSettings {
    let mut settings = flags.clone();
    settings.name = name.into();
    settings
}
