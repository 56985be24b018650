//! Reading an experiment file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use branchwise_input::{Table, locate, parse_table, read_text};
use branchwise_task::{MAIN_MODEL, Registry, Task};
use include_dir::{Dir, include_dir};
use serde::Deserialize;
use serde_json::Value;

use crate::arms::{self, Arm, Find};
use crate::{Error, Result, TreeDetail, at, credentials, data, overrides, paths, within};

static BUNDLED: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../../experiments");

/// The names of the experiments that are built in.
pub fn bundled_experiments() -> Vec<&'static str> {
    BUNDLED.files().filter_map(|file| file.path().to_str()?.strip_suffix(".toml")).collect()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    seeds: Option<Vec<u64>>,
    concurrency: Option<usize>,
    /// The budget of every arm.
    tokens: Option<u64>,
    #[serde(default)]
    trees: TreeDetail,
    model: Option<Table>,
    #[serde(default)]
    models: BTreeMap<String, Table>,
    task: Table,
    arm: Vec<Table>,
    /// It is for `branchwise learn`.
    #[serde(rename = "learn")]
    _learn: Option<Table>,
}

/// The keys of `[task]` that every kind has.
#[derive(Deserialize)]
struct TaskKeys {
    kind: String,
    limit: Option<usize>,
}

/// A checked experiment: a task, the arms to compare on it, and their models.
pub struct Experiment {
    /// What errors call it.
    pub(crate) source: String,
    pub(crate) name: String,
    pub(crate) base: PathBuf,
    pub(crate) table: Table,
    pub(crate) seeds: Vec<u64>,
    pub(crate) concurrency: Option<usize>,
    pub(crate) trees: TreeDetail,
    pub(crate) models: BTreeMap<String, Table>,
    pub(crate) kind: String,
    pub(crate) limit: Option<usize>,
    pub(crate) task: Table,
    pub(crate) arms: Vec<Arm>,
    /// The problems to run on, if `[task]` is not to be loaded.
    pub(crate) loaded: Option<Task>,
}

impl Experiment {
    /// Reads a file, or else the bundled experiment of that name. Each override is `KEY=VALUE`.
    pub fn read(path: &Path, overrides: &[String], registry: &Registry) -> Result<Self> {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Self::new(
            read_checked(path, overrides)?,
            overrides,
            path.display().to_string(),
            name,
            folder_of(path),
            registry,
        )
    }

    /// The contents of a file, of a bundled experiment or else of `table`, with the overrides, and not yet checked.
    pub fn contents(path: Option<&Path>, table: Table, overrides: &[String], registry: &Registry) -> Result<Table> {
        let mut table = path.map_or(Ok(table), |path| read_checked(path, overrides))?;
        let base = path.map_or(Path::new(""), folder_of);
        overrides::apply_all(&mut table, overrides, Find { registry, base })?;
        data::fill_in(&mut table).map_err(at(path.unwrap_or("the experiment".as_ref()).display()))?;
        Ok(table)
    }

    /// Takes the contents of an experiment file. Paths are relative to the working folder.
    pub fn from_table(table: Table, overrides: &[String], registry: &Registry) -> Result<Self> {
        Self::new(table, overrides, "the experiment".into(), "experiment".into(), Path::new(""), registry)
    }

    /// Runs on problems that are loaded already. `[task]` then only says where they came from.
    #[must_use]
    pub fn on(self, problems: Task) -> Self {
        Self { loaded: Some(problems), ..self }
    }

    /// An `[[arm]]` as one for each name that it gives its arms, with that name.
    pub fn arms_by_name(arm: &Table, base: &Path, registry: &Registry) -> Vec<(String, Table)> {
        arms::by_name(arm, Find { registry, base })
    }

    /// Takes the contents of a file in the folder `base`. Errors call it `source`, and its run folder `name`.
    pub fn new(
        mut table: Table,
        overrides: &[String],
        source: String,
        name: String,
        base: &Path,
        registry: &Registry,
    ) -> Result<Self> {
        let find = Find { registry, base };
        overrides::apply_all(&mut table, overrides, find)?;
        data::fill_in(&mut table).map_err(at(&source))?;
        credentials::check(&table).map_err(at(&source))?;
        if table.get("arm").is_some_and(Value::is_object) {
            return Err(at(&source)("write each arm as [[arm]], with two brackets"));
        }
        let File { seeds, concurrency, tokens, trees, model, mut models, mut task, arm, .. } =
            parse_table(&table, &[]).map_err(within(&source))?;
        let seeds = seeds.unwrap_or(vec![0]);
        if let Some(reserved) = models.keys().find(|name| arms::reserved(name).is_some()) {
            return Err(at(&source)(format!("[models.{reserved}]: that name has a meaning of its own")));
        }
        models.extend(model.map(|model| (MAIN_MODEL.to_owned(), model)));
        for (key, value) in models.values_mut().flatten() {
            if let ("name" | "adapter", Some(folder)) = (key.as_str(), value.as_str().map(|name| locate(base, name)))
                && folder.is_dir()
            {
                *value = folder.to_string_lossy().into();
            }
        }
        let TaskKeys { kind, limit } = parse_table(&task, &[]).map_err(within(format!("{source}: [task]")))?;
        task.retain(|key, _| key != "kind" && key != "limit");
        let mut arms = Vec::new();
        for (table, number) in arm.into_iter().zip(1..) {
            arms.extend(arms::read(table, tokens, find).map_err(within(format!("{source}: arm {number}")))?);
        }

        let fault = if arms.is_empty() || seeds.is_empty() {
            "it needs at least one [[arm]] and one seed".into()
        } else if limit == Some(0) || concurrency == Some(0) {
            "limit and concurrency must be at least 1".into()
        } else if let Some(name) = repeated(&arms.iter().map(|arm| &arm.name).collect::<Vec<_>>()) {
            format!("two arms are named `{name}`: give each its own `name`")
        } else if let Some(seed) = repeated(&seeds) {
            format!("the seed {seed} is listed twice")
        } else {
            return Ok(Self {
                source,
                name,
                base: base.into(),
                table,
                seeds,
                concurrency,
                trees,
                models,
                kind,
                limit,
                task,
                arms,
                loaded: None,
            });
        };
        Err(at(&source)(fault))
    }
}

fn read_checked(path: &Path, overrides: &[String]) -> Result<Table> {
    let table = read_table(path)?;
    paths::check(&table, overrides, folder_of(path)).map_err(at(path.display()))?;
    Ok(table)
}

/// The contents of a file, or else of the bundled experiment of that name.
pub(crate) fn read_table(path: &Path) -> Result<Table> {
    let source = path.display().to_string();
    let bundled = BUNDLED.get_file(format!("{source}.toml")).and_then(|file| file.contents_utf8());
    let text = match bundled {
        Some(text) if !path.is_file() => text.to_owned(),
        None if !path.exists() => {
            let names = bundled_experiments().join(", ");
            return Err(Error::Input(format!("{source} is neither a file nor a bundled experiment ({names})")));
        }
        _ => read_text(path)?,
    };
    toml::from_str(&text).map_err(|error: toml::de::Error| at(&source)(error.to_string().trim_end().to_owned()))
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

pub(crate) fn repeated<T: Eq + std::hash::Hash>(items: &[T]) -> Option<&T> {
    let mut seen = std::collections::HashSet::new();
    items.iter().find(|item| !seen.insert(*item))
}
