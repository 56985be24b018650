//! Finding every bad key of an experiment, not just the first.
//!
//! A check stops at its first fault. So the key that it names is taken out, and the check is made again.

use std::path::Path;

use branchwise_input::{Blame, Table};
use branchwise_task::Registry;
use serde_json::Value;

use crate::arms::Find;
use crate::setup::heading;
use crate::{Error, Experiment, Preview, Result, file, overrides, within};

const MOST_FAULTS: usize = 50;

impl Experiment {
    /// Checks an experiment without opening a model. `check_model` is given every model's table, used or not.
    /// The error has a line for each fault.
    pub fn check(
        path: &Path,
        overrides: &[String],
        registry: &Registry,
        check_model: impl Fn(&Table) -> Result<()>,
    ) -> Result<Preview> {
        let mut table = file::read_table(path)?;
        let source = path.display().to_string();
        let base = file::folder_of(path);
        overrides::apply_all(&mut table, overrides, Find { registry, base })?;
        let check = |table: &Value| {
            let table = table.as_object().cloned().unwrap_or_default();
            let experiment = Self::new(table, &[], source.clone(), String::new(), base, registry)?;
            for (name, model) in &experiment.models {
                check_model(model).map_err(within(format!("{source}: {}", heading(name))))?;
            }
            experiment.preview(registry)
        };
        let mut table = Value::Object(table);
        let mut last = match check(&table) {
            Ok(preview) => return Ok(preview),
            Err(error) => error,
        };
        let mut faults = vec![last.to_string()];
        while let Some(Blame::Key(culprit)) = last.blame()
            && faults.len() < MOST_FAULTS
        {
            // Several tables may have a key of that name. The right one's removal changes the outcome.
            let without = |(parent, key): (String, String)| {
                let mut rest = table.clone();
                rest.pointer_mut(&parent)?.as_object_mut()?.shift_remove(&key);
                let next = check(&rest).err();
                (next.as_ref().map(Error::to_string).as_ref() != faults.last()).then_some((rest, next))
            };
            let named = keys(&table, "").into_iter().filter(|(_, key)| key == culprit);
            let Some((rest, Some(next))) = named.rev().find_map(without) else { break };
            // What is missing may be just what was taken out.
            if next.blame() == Some(&Blame::MissingKey) {
                break;
            }
            table = rest;
            faults.push(next.to_string());
            last = next;
        }
        Err(Error::Input(faults.join("\n")))
    }
}

/// Every key that the rest does not hang on, with the JSON pointer of its table.
fn keys(value: &Value, pointer: &str) -> Vec<(String, String)> {
    match value {
        Value::Array(items) => {
            items.iter().zip(0..).flat_map(|(item, at)| keys(item, &format!("{pointer}/{at}"))).collect()
        }
        Value::Object(table) => {
            let within = |(key, inner): (&String, &Value)| {
                let own = (!["algorithm", "kind", "task", "arm"].contains(&key.as_str()))
                    .then(|| (pointer.into(), key.clone()));
                own.into_iter().chain(keys(inner, &format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))))
            };
            table.iter().flat_map(within).collect()
        }
        _ => Vec::new(),
    }
}
