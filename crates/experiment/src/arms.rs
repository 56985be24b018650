//! An experiment's arms. A list in an `[[arm]]` sweeps that setting, and makes an arm for each value.

use branchwise_input::{Table, parse_table};
use branchwise_search::Settings;
use branchwise_tasks::SEARCH_KEYS;
use serde_json::Value;

use crate::{Error, Result};

/// The most arms that one sweep may make.
const MAX_ARMS: usize = 1000;
/// Under a shared budget of tokens, the iterations of an arm that names none. The budget ends it sooner.
const BUDGETED_ITERATIONS: usize = 1000;

pub(crate) struct Arm {
    pub(crate) name: String,
    pub(crate) settings: Settings,
    /// The keys that are for the task.
    pub(crate) options: Table,
}

/// The arms that one `[[arm]]` stands for. `tokens` is the experiment's budget for every arm.
pub(crate) fn read(mut table: Table, tokens: Option<u64>) -> Result<Vec<Arm>> {
    if let Some(tokens) = tokens {
        if table.insert("tokens".into(), tokens.into()).is_some() {
            return Err(Error::Input("tokens: the experiment already gives all arms the same budget".into()));
        }
        table.entry("iterations").or_insert(BUDGETED_ITERATIONS.into());
    }
    let name = table.remove("name").map(|name| name.as_str().filter(|it| !it.trim().is_empty()).map(str::to_owned));
    let name =
        name.map(|name| name.ok_or_else(|| Error::Input("name must be text, and not empty".into()))).transpose()?;
    let arm = |Variant { table, mut labels }| {
        let (own, options): (Table, Table) =
            table.into_iter().partition(|(key, _)| SEARCH_KEYS.contains(&key.as_str()));
        let settings: Settings = parse_table(&own, &[])?;
        settings.check()?;
        let stem = name.clone().unwrap_or_else(|| {
            labels.retain(|label| !label.starts_with("algorithm="));
            label(&serde_json::json!(settings.algorithm))
        });
        let name = if labels.is_empty() { stem } else { format!("{stem}[{}]", labels.join(",")) };
        Ok(Arm { name, settings, options })
    };
    sweep(&table, "")?.into_iter().map(arm).collect()
}

/// One value for each key, and `KEY=VALUE` for those that vary.
#[derive(Clone, Default)]
struct Variant {
    table: Table,
    labels: Vec<String>,
}

fn sweep(table: &Table, prefix: &str) -> Result<Vec<Variant>> {
    let mut variants = vec![Variant::default()];
    for (key, value) in table {
        let path = format!("{prefix}{key}");
        let choices: Vec<(Value, Vec<String>)> = match value {
            Value::Object(inner) => {
                sweep(inner, &format!("{path}."))?.into_iter().map(|it| (it.table.into(), it.labels)).collect()
            }
            // A judge's two labels are one value.
            Value::Array(items) if path != "judge.labels" || items.iter().all(Value::is_array) => {
                let labels = |item| Vec::from_iter((items.len() > 1).then(|| format!("{path}={}", label(item))));
                items.iter().map(|item| (item.clone(), labels(item))).collect()
            }
            single => vec![(single.clone(), Vec::new())],
        };
        if !(1..=MAX_ARMS).contains(&(choices.len() * variants.len())) {
            return Err(Error::Input(format!("{path}: a sweep must make from 1 to {MAX_ARMS} arms")));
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

fn label(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
