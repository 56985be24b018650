//! A checkpoint's files, from a folder or through the Hugging Face cache.

use std::cell::Cell;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use branchwise_lm::{Error, Result};
use hf_hub::{HFClientSync, HFError, HFRepositorySync, RepoTypeModel};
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
        let path = source.require(anchor)?;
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

    /// Tells this checkpoint from others: a Hub commit, or a hash of a folder's settings and of samples of its weights.
    pub(crate) fn digest(&self) -> Result<String> {
        const SAMPLES: u64 = 256;
        const SAMPLE_BYTES: u64 = 4096;
        let Place::Folder(folder) = &self.place else { return Ok(self.revision().unwrap_or_default()) };
        let hash = || -> std::io::Result<String> {
            let mut files: Vec<_> = folder.read_dir()?.flatten().map(|entry| entry.path()).collect();
            // Those of a sentence-transformers module, such as `1_Pooling`.
            let is_module =
                |path: &&PathBuf| path.file_name().is_some_and(|it| it.as_encoded_bytes()[0].is_ascii_digit());
            let modules: Vec<_> = files
                .iter()
                .filter(is_module)
                .map(|module| module.join("config.json"))
                .filter(|it| it.is_file())
                .collect();
            files.extend(modules);
            files.retain(|file| {
                file.extension().is_some_and(|it| ["json", "jinja", "safetensors"].iter().any(|end| it == *end))
            });
            files.sort();
            let mut hasher = blake3::Hasher::new();
            for path in files {
                let mut file = std::fs::File::open(path)?;
                let size = file.metadata()?.len();
                for start in (0..size).step_by((size / SAMPLES).max(SAMPLE_BYTES) as usize) {
                    file.seek(SeekFrom::Start(start))?;
                    hasher.update_reader((&file).take(SAMPLE_BYTES))?;
                }
            }
            Ok(hasher.finalize().to_hex()[..16].to_owned())
        };
        hash().map_err(|error| Error::Load(format!("cannot read {}: {error}", self.name)))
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
        let (repository, revision, offline, known) = match &self.place {
            Place::Folder(folder) => return Ok(Some(folder.join(file)).filter(|path| path.is_file())),
            Place::Hub { repository, revision, offline, known } => (repository, revision, offline, known),
        };
        let get = |local| repository.download_file().filename(file).revision(revision).local_files_only(local).send();
        let cached = get(true);
        known.set(known.get() || cached.is_ok());
        let is_commit = revision.len() == 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit());
        if offline.get().is_some() || is_commit && matches!(cached, Ok(_) | Err(HFError::EntryNotFound { .. })) {
            return Ok(cached.ok());
        }
        if file.ends_with(".safetensors") {
            tracing::info!("fetching {file} of {}", self.name);
        }
        let name = &self.name;
        match get(false) {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. }) => Ok(None),
            Err(HFError::Request { .. }) if known.get() => {
                tracing::warn!("the Hub cannot be reached, so only the cached files of {name} are used");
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
        let client = HFClientSync::new().map_err(|error| Error::Load(format!("cannot reach the Hub: {error}")))?;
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
