//! A checkpoint's files, from a folder or through the Hugging Face cache.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use branchwise_lm::{Error, Result};
use hf_hub::{HFClient, HFError, HFRepositorySync, RepoTypeModel};
use serde_json::Value;

pub(crate) struct Source {
    name: String,
    place: Place,
}

enum Place {
    Folder(PathBuf),
    Hub {
        repository: HFRepositorySync<RepoTypeModel>,
        revision: String,
        /// Why only the cache is read.
        offline: Cell<Option<&'static str>>,
        /// Whether the cache had any file that was asked for.
        known: Cell<bool>,
    },
}

impl Source {
    /// Opens a folder or a Hub repository that must have the file `anchor`. A Hub revision is then
    /// fixed to its commit, so that all files belong together.
    pub(crate) fn open(name: &str, revision: Option<&str>, anchor: &str) -> Result<Self> {
        let mut source = Self { name: name.to_owned(), place: Place::open(name, revision)? };
        let mut path = source.require(anchor)?;
        if let Place::Hub { repository, revision, offline, .. } = &source.place
            && offline.get().is_none()
            && !is_commit(revision)
            && let Ok(latest) = repository.get_file_metadata().filepath(anchor).revision(revision).send()
            && !path.parent().is_some_and(|folder| folder.ends_with(&latest.commit_hash))
        {
            // hf-hub stays at its cached commit for as long as this one file is unchanged.
            let again = repository.download_file().filename(anchor).revision(revision).force_download(true).send();
            path = again.map_err(|error| Error::Load(format!("cannot download {anchor} of {name}: {error}")))?;
        }
        if let Place::Hub { revision, .. } = &mut source.place
            && let Some(commit) = path.parent().and_then(Path::file_name)
        {
            *revision = commit.to_string_lossy().into_owned();
        }
        Ok(source)
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn revision(&self) -> Option<String> {
        match &self.place {
            Place::Folder(_) => None,
            Place::Hub { revision, .. } => Some(revision.clone()),
        }
    }

    /// Tells this checkpoint from others: a Hub commit, or a hash of a folder's settings and weights.
    pub(crate) fn digest(&self) -> Result<String> {
        self.digest_by(super::digest::of_all_bytes)
    }

    pub(crate) fn coarse_digest(&self) -> Result<String> {
        self.digest_by(super::digest::of_samples)
    }

    /// Changes whenever a file of its own weights is written, and costs nothing to take.
    pub(crate) fn stamp(&self) -> Result<String> {
        self.digest_by(super::digest::of_changes)
    }

    fn digest_by(&self, hash: fn(&Path) -> std::io::Result<String>) -> Result<String> {
        let Place::Folder(folder) = &self.place else { return Ok(self.revision().unwrap_or_default()) };
        hash(folder).map_err(|error| Error::Load(format!("cannot read {}: {error}", self.name)))
    }

    /// Like [`find`](Self::find), for a rare file, without telling the user that it is being fetched.
    pub(crate) fn has(&self, file: &str) -> Result<bool> {
        Ok(self.locate(file, false)?.is_some())
    }

    pub(crate) fn require(&self, file: &str) -> Result<PathBuf> {
        self.find(file)?.ok_or_else(|| self.lacks(file))
    }

    pub(crate) fn lacks(&self, file: &str) -> Error {
        let offline = if let Place::Hub { offline, .. } = &self.place { offline.get() } else { None };
        Error::Load(match offline {
            Some(why) => format!("{file} of {} is not in the Hugging Face cache, and {why}", self.name),
            None => format!("{} has no {file}", self.name),
        })
    }

    pub(crate) fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        self.locate(file, file.ends_with(".safetensors") || file.ends_with(".bin"))
    }

    fn locate(&self, file: &str, is_large: bool) -> Result<Option<PathBuf>> {
        let (repository, revision, offline, known) = match &self.place {
            Place::Folder(folder) => return Ok(Some(folder.join(file)).filter(|path| path.is_file())),
            Place::Hub { repository, revision, offline, known } => (repository, revision, offline, known),
        };
        let get = |local| repository.download_file().filename(file).revision(revision).local_files_only(local).send();
        let cached = get(true);
        known.set(known.get() || cached.is_ok());
        if offline.get().is_some()
            || is_commit(revision) && matches!(cached, Ok(_) | Err(HFError::EntryNotFound { .. }))
        {
            return Ok(cached.ok());
        }
        if is_large {
            tracing::info!("fetching {file} of {}", self.name);
        }
        let name = &self.name;
        let _turn = wait_for_other_downloads(name, file);
        let mut downloaded = get(false);
        // A program of another kind may be downloading it. Its lock ends with it.
        while matches!(downloaded, Err(HFError::CacheLockTimeout { .. })) {
            tracing::info!("waiting for another process to download {file} of {name}");
            downloaded = get(false);
        }
        match downloaded {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. }) => Ok(None),
            Err(error) if known.get() => {
                tracing::warn!("the Hub cannot be reached, so only the cached files of {name} are used: {error}");
                offline.set(Some("the Hub cannot be reached or the download broke off; try again"));
                Ok(cached.ok())
            }
            Err(HFError::RepoNotFound { .. } | HFError::AuthRequired { .. } | HFError::Forbidden { .. }) => {
                Err(Error::Load(format!(
                    "the Hub has no model {name} that you may read. Check the name; for a gated or private model, \
                     accept its licence and set HF_TOKEN"
                )))
            }
            Err(error) => Err(Error::Load(format!("cannot download {file} of {name}: {error}"))),
        }
    }

    pub(crate) fn text(&self, file: &str) -> Result<Option<String>> {
        let Some(path) = self.find(file)? else { return Ok(None) };
        let text =
            std::fs::read_to_string(&path).map_err(|error| Error::Load(format!("{}: {error}", path.display())))?;
        Ok(Some(text.trim_start_matches('\u{feff}').to_owned()))
    }

    pub(crate) fn json(&self, file: &str) -> Result<Option<Value>> {
        let parse = |text: String| serde_json::from_str(&text).map_err(|error| self.fault(file, error));
        self.text(file)?.map(parse).transpose()
    }

    pub(crate) fn required_json(&self, file: &str) -> Result<Value> {
        self.json(file)?.ok_or_else(|| self.lacks(file))
    }

    pub(crate) fn fault(&self, file: &str, cause: impl std::fmt::Display) -> Error {
        Error::Load(format!("{}/{file}: {cause}", self.name.trim_end_matches('/')))
    }
}

fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// hf-hub gives up on its own lock after ten seconds, and whoever gets it in time downloads the file again.
/// Where no lock can be had, the download goes on without one.
fn wait_for_other_downloads(name: &str, file: &str) -> Option<std::fs::File> {
    let lock = std::fs::File::create(super::digest::cache_file("downloads", &format!("{name}/{file}"))?).ok()?;
    lock.lock().ok().map(|()| lock)
}

impl Place {
    fn open(name: &str, revision: Option<&str>) -> Result<Self> {
        if Path::new(name).is_dir() {
            return Ok(Self::Folder(name.into()));
        }
        let is_word = |part: &&str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let Some((owner, model)) = name.split_once('/').filter(|(owner, model)| is_word(owner) && is_word(model))
        else {
            let presets = crate::presets().join(", ");
            return Err(Error::Load(format!(
                "`{name}` is not a folder, a Hub id (owner/name) or a preset ({presets})"
            )));
        };
        // huggingface_hub expands `~` in the cache's variables, which a job script may have quoted.
        let mut cache = hf_hub::resolve_cache_dir();
        if let (Ok(rest), Some(home)) = (cache.strip_prefix("~"), std::env::home_dir()) {
            cache = home.join(rest);
        }
        let client = HFClient::builder()
            .cache_dir(cache)
            .build_sync()
            .map_err(|error| Error::Load(format!("cannot reach the Hub: {error}")))?;
        // hf-hub reads the token, endpoint and cache variables itself, but not these.
        let offline = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().any(|variable| {
            std::env::var(variable).is_ok_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()))
        });
        Ok(Self::Hub {
            repository: client.model(owner, model),
            revision: revision.unwrap_or("main").into(),
            offline: Cell::new(offline.then_some("HF_HUB_OFFLINE is set")),
            known: Cell::new(false),
        })
    }
}
