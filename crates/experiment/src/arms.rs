//! An experiment's arms. A list in an `[[arm]]` sweeps that setting, and makes an arm for each value.

use std::collections::HashSet;
use std::path::Path;

use branchwise_input::{Table, items};
use branchwise_search::{Algorithm, SHARED_KEYS, Settings};
use branchwise_task::{MAIN_MODEL, Preset, Presets, Registry, SIMULATOR, UNIFORM};
use serde_json::Value;

use crate::{Error, Result};

/// The most arms that one sweep may make.
const MAX_ARMS: usize = 1000;
/// Under a shared budget of tokens, the iterations of an arm that names none. The budget ends it sooner.
const BUDGETED_ITERATIONS: usize = 1000;

/// Any arm may have these, since an algorithm that has no use for them stays within them.
const BOUNDS: [&str; 2] = ["iterations", "parallel_leaves"];

/// What the names in an arm stand for.
#[derive(Clone, Copy)]
pub(crate) struct Find<'a> {
    pub(crate) registry: &'a Registry,
    /// The experiment's folder.
    pub(crate) base: &'a Path,
}

impl Find<'_> {
    /// The preset of an arm whose keys are single values, if it names one.
    fn preset(self, keys: &Table) -> Result<Option<Preset>> {
        let presets = self.registry.presets().filter(|presets| keys.contains_key(presets.key));
        presets.map(|presets| (presets.read)(keys)).transpose()
    }

    /// The presets that an `[[arm]]` names, each with the arm as if it named that one alone.
    fn presets(self, table: &Table) -> Result<Vec<(Preset, Table)>> {
        let Some(Presets { key, read }) = self.registry.presets() else { return Ok(Vec::new()) };
        let alone = |name: &Value| {
            let preset = read(&Table::from_iter([(key.into(), name.clone())]))?;
            let mut own = table.clone();
            own[key] = preset.name.into();
            Ok((preset, own))
        };
        table.get(key).map_or(&[][..], items).iter().map(alone).collect()
    }
}

pub(crate) struct Arm {
    pub(crate) name: String,
    pub(crate) settings: Settings,
    /// The keys that are for the task.
    pub(crate) options: Table,
}

/// The algorithms that one `[[arm]]` names, or that several do.
#[derive(Default)]
pub(crate) struct Named(Vec<Algorithm>);

impl Named {
    fn read(table: &Table, find: Find<'_>) -> Result<Self> {
        let mut names: Vec<_> = match table.get("algorithm") {
            Some(given) => items(given).iter().map(label).collect(),
            None => find.presets(table)?.iter().map(|(preset, _)| preset.algorithm.to_owned()).collect(),
        };
        if names.is_empty() && !table.contains_key("algorithm") {
            names.push(Algorithm::default().name().into());
        }
        Ok(Self(names.iter().map(|name| find.registry.algorithm(name, find.base)).collect::<Result<_>>()?))
    }

    /// As far as they can be found. If one cannot, that error comes when its arm is read.
    pub(crate) fn in_all<'t>(tables: impl IntoIterator<Item = &'t Table>, find: Find<'_>) -> Self {
        Self(tables.into_iter().flat_map(|table| Self::read(table, find).unwrap_or_default().0).collect())
    }

    /// Whether a key is one of the search's, and not the task's.
    pub(crate) fn has(&self, key: &str) -> bool {
        SHARED_KEYS.contains(&key) || self.0.iter().any(|algorithm| algorithm.keys().contains_key(key))
    }

    /// Whether a key has an effect in an arm of this algorithm. It has none if it is only another one's.
    fn matters_to(&self, algorithm: &Algorithm, key: &str) -> bool {
        if SHARED_KEYS.contains(&key) {
            algorithm.uses(key)
        } else {
            algorithm.keys().contains_key(key) || !self.has(key)
        }
    }

    /// Whether a key has an effect on any of `some`, which are among these.
    pub(crate) fn matters_to_any(&self, some: &Self, key: &str) -> bool {
        some.0.is_empty() || some.0.iter().any(|algorithm| self.matters_to(algorithm, key))
    }

    pub(crate) fn check_used(&self, key: &str) -> Result<()> {
        if BOUNDS.contains(&key) || self.matters_to_any(self, key) {
            return Ok(());
        }
        let names: Vec<_> = self.0.iter().map(Algorithm::name).collect();
        Err(Error::about(key, format!("`{key}` has no effect on {}: leave it out", names.join(" or "))))
    }

    /// Whether a list is one value of this key, as a judge's two labels are.
    fn takes_list(&self, path: &str) -> bool {
        let is_of_agent =
            path == "tools" || path.starts_with("follows.") || path.starts_with("workers.") && path.ends_with(".tools");
        is_of_agent
            || path.ends_with("judge.labels")
            || self.0.iter().any(|algorithm| algorithm.keys().get(path).is_some_and(Value::is_array))
    }
}

/// The arms that one `[[arm]]` stands for. `tokens` is the experiment's budget for every arm.
pub(crate) fn read(mut table: Table, tokens: Option<u64>, find: Find<'_>) -> Result<Vec<Arm>> {
    if let Some(tokens) = tokens
        && table.insert("tokens".into(), tokens.into()).is_some()
    {
        return Err(Error::of_key("tokens", "the experiment already gives all arms the same budget"));
    }
    // The last key takes its place. Arms' names list their keys in that order, and stored runs know arms by name.
    let name = match table.swap_remove("name") {
        Some(Value::String(name)) if !name.trim().is_empty() => Some(name),
        Some(_) => return Err(Error::about("name", "name must be text, and not empty")),
        None => None,
    };
    let named = Named::read(&table, find)?;
    table.keys().try_for_each(|key| named.check_used(key))?;
    let sweep = Sweep { named, has_shared_budget: tokens.is_some(), find };
    let presets = find.presets(&table)?;
    let Some(key) = find.registry.presets().map(|presets| presets.key).filter(|key| table.contains_key(*key)) else {
        return sweep.arms(&table, name);
    };
    if presets.is_empty() {
        return Err(Error::of_key(key, "the list is empty"));
    }
    let mut arms = Vec::new();
    for (preset, own) in &presets {
        let name = match &name {
            Some(name) if presets.len() > 1 => format!("{name}[{key}={}]", preset.name),
            Some(name) => name.clone(),
            None => preset.name.into(),
        };
        arms.extend(sweep.arms(own, Some(name))?);
    }
    Ok(arms)
}

struct Sweep<'a> {
    named: Named,
    has_shared_budget: bool,
    find: Find<'a>,
}

impl Sweep<'_> {
    /// An arm for each combination of values. Without a name, each has its algorithm's.
    fn arms(&self, table: &Table, name: Option<String>) -> Result<Vec<Arm>> {
        let named = &self.named;
        let given_names = table.get("algorithm").map_or(&[][..], items);
        let mut arms = Vec::new();
        let mut names = HashSet::new();
        for Variant { table, mut labels } in sweep(table, "", named)? {
            let position = given_names.iter().position(|given| Some(given) == table.get("algorithm"));
            let (mut own, options): (Table, Table) = table.into_iter().partition(|(key, _)| named.has(key));
            let (algorithm, mut keys) = match (position, self.find.preset(&options)?) {
                (Some(position), _) => (named.0[position].clone(), Table::new()),
                (None, Some(preset)) => (Algorithm::named(preset.algorithm)?, preset.keys()),
                (None, None) => (Algorithm::default(), Table::new()),
            };
            // In a sweep over algorithms, each is swept only over the keys that it uses.
            let all_labels = labels.len();
            labels.retain(|label| label.split('=').next().is_some_and(|key| named.matters_to(&algorithm, key)));
            let may_repeat = labels.len() < all_labels;
            if self.has_shared_budget && algorithm.uses("iterations") {
                keys.entry("iterations").or_insert(BUDGETED_ITERATIONS.into());
            }
            own.retain(|key, _| named.matters_to(&algorithm, key));
            keys.extend(own);
            let stem = name.clone().unwrap_or_else(|| {
                labels.retain(|label| !label.starts_with("algorithm="));
                algorithm.name().into()
            });
            let name = if labels.is_empty() { stem } else { format!("{stem}[{}]", labels.join(",")) };
            if names.insert(name.clone()) || !may_repeat {
                arms.push(Arm { name, settings: Settings::read(algorithm, &keys)?, options });
            }
        }
        Ok(arms)
    }
}

/// An `[[arm]]` as one for each name that it gives its arms, before any `[KEY=VALUE]`.
pub(crate) fn by_name(table: &Table, find: Find<'_>) -> Vec<(String, Table)> {
    if let Some(name) = table.get("name") {
        return vec![(label(name), table.clone())];
    }
    let named = Named::in_all([table], find);
    let mut parts = Vec::new();
    for (preset, part) in find.presets(table).unwrap_or_default() {
        parts.push((preset.name.to_owned(), part));
    }
    if parts.is_empty() {
        for algorithm in &named.0 {
            let mut part = table.clone();
            part.insert("algorithm".into(), algorithm.name().into());
            parts.push((algorithm.name().to_owned(), part));
        }
    }
    for (_, part) in &mut parts {
        let own = Named::in_all([&*part], find);
        part.retain(|key, _| named.matters_to_any(&own, key) || !named.matters_to_any(&named, key));
    }
    parts
}

/// One value for each key, and `KEY=VALUE` for those that vary.
#[derive(Clone, Default)]
struct Variant {
    table: Table,
    labels: Vec<String>,
}

fn sweep(table: &Table, prefix: &str, named: &Named) -> Result<Vec<Variant>> {
    let mut variants = vec![Variant::default()];
    for (key, value) in table {
        let path = format!("{prefix}{key}");
        let choices: Vec<(Value, Vec<String>)> = match value {
            Value::Object(inner) => sweep(inner, &format!("{path}."), named)?
                .into_iter()
                .map(|variant| (variant.table.into(), variant.labels))
                .collect(),
            Value::Array(items)
                if !named.takes_list(&path) || !items.is_empty() && items.iter().all(Value::is_array) =>
            {
                let labels = |item: &_| Vec::from_iter((items.len() > 1).then(|| format!("{path}={}", label(item))));
                items.iter().map(|item| respell(&path, item)).map(|item| (item.clone(), labels(&item))).collect()
            }
            single => vec![(respell(&path, single), Vec::new())],
        };
        if !(1..=MAX_ARMS).contains(&(choices.len() * variants.len())) {
            return Err(Error::of_key(&path, format!("a sweep must make from 1 to {MAX_ARMS} arms")));
        }
        let with = |mut variant: Variant, (value, labels): (Value, Vec<String>)| {
            variant.table.insert(key.clone(), value);
            variant.labels.extend(labels);
            variant
        };
        variants =
            variants.iter().flat_map(|old| choices.iter().map(|choice| with(old.clone(), choice.clone()))).collect();
    }
    Ok(variants)
}

/// Where a model is named, the reserved names match in any letter case.
fn respell(path: &str, value: &Value) -> Value {
    match value.as_str().and_then(reserved) {
        Some(word) if ["policy", "world_model", "judge.model", "value"].contains(&path) => word.into(),
        _ => value.clone(),
    }
}

/// The word that an arm can say in place of a model's name, if this is one.
pub(crate) fn reserved(name: &str) -> Option<&'static str> {
    [MAIN_MODEL, UNIFORM, SIMULATOR].into_iter().find(|word| word.eq_ignore_ascii_case(name.trim()))
}

fn label(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
