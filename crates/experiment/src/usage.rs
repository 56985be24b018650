//! How an arm uses its model: with which prompts, and in which way it acts. An adapter is trained for one such usage.

use std::path::Path;

use branchwise_input::{Table, digest, read_text};
use branchwise_task::{MAIN_MODEL, Registry, Task};
use serde_json::{Value, json};

use crate::fingerprint::{compare, list};
use crate::{ArmPreview, Experiment, Result, at};

/// In an adapter's folder.
const FILE: &str = "trained_for.json";
/// The keys that shape what a model is shown and what it writes.
const TASK_KEYS: [&str; 5] = ["shots", "view", "chat", "system", "template"];
const ARM_KEYS: [&str; 2] = ["method", "calls"];

impl Experiment {
    /// The name and the text of the file that tells, beside an adapter, that it was trained for the first arm.
    pub fn usage_file(&self, registry: &Registry) -> Result<(&'static str, String)> {
        let setup = self.set_up(registry)?;
        Ok((FILE, format!("{:#}\n", self.usage(&setup.task, &setup.preview.arms[0], self.models.get(MAIN_MODEL)))))
    }

    fn usage(&self, task: &Task, arm: &ArmPreview, model: Option<&Table>) -> Value {
        let some_of = |table: &Table, keys: &[&str]| -> Table {
            keys.iter().filter_map(|&key| Some((key.to_owned(), table.get(key)?.clone()))).collect()
        };
        let mut acting = some_of(&arm.resolved, &ARM_KEYS);
        let scores_calls = arm.resolved.get("calls").is_some_and(|calls| calls == "listed");
        if let Some(strategy) = arm.resolved.get("strategy")
            && !scores_calls
        {
            // These show the model the same prompts, and differ only in what they do with its replies.
            let is_react = strategy.is_null() || ["react", "tree", "reflexion"].iter().any(|name| strategy == name);
            acting.insert("strategy".into(), if is_react { json!("react") } else { strategy.clone() });
        }
        let mut keys = some_of(&self.task, &TASK_KEYS);
        keys.insert("kind".into(), self.kind.trim().to_lowercase().into());
        let prompts: Table = task.prompts().into_iter().map(|(name, text)| (name, digest(text).into())).collect();
        let model = model.map(|table| some_of(table, &["chat", "chat_template_kwargs"]));
        json!({"task": keys, "prompts": prompts, "arm": acting, "model": model})
    }

    /// Warns if an arm uses a model in another way than its adapter was trained for.
    pub(crate) fn check_usage(&self, task: &Task, arm: &ArmPreview, model: &Table) -> Result<()> {
        let Some(adapter) = model.get("adapter").and_then(Value::as_str) else { return Ok(()) };
        let path = Path::new(adapter).join(FILE);
        if !path.exists() {
            return Ok(());
        }
        let trained: Value = serde_json::from_str(&read_text(&path)?).map_err(at(path.display()))?;
        let used = self.usage(task, arm, Some(model));
        let mut differences = Vec::new();
        // A verifier names no arm, since it serves any.
        for part in ["task", "arm", "model"].into_iter().filter(|part| !trained[part].is_null()) {
            compare(part, &trained[part], &used[part], &mut differences);
        }
        for (name, own) in used["prompts"].as_object().into_iter().flatten() {
            if trained["prompts"].get(name).is_some_and(|other| other != own) {
                differences.push(format!("the prompt {name} is another"));
            }
        }
        if !differences.is_empty() {
            let name = &arm.name;
            tracing::warn!(
                "the arm `{name}` uses the adapter {adapter} in another way than it was trained for:{}",
                list(&differences)
            );
        }
        Ok(())
    }
}
