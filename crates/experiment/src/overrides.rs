//! `--set KEY=VALUE`.

use branchwise_input::Table;
use serde_json::Value;

const MAX_NESTING: usize = 32;

/// Sets a dotted key. The value is read as TOML or a JSON list, or else taken as text. `arm.NAME.KEY` sets a
/// key of one arm, and `arm.KEY` sets it in all. With no value, the key is removed.
pub(crate) fn apply(table: &mut Table, assignment: &str) -> Result<(), String> {
    let (key, text) =
        assignment.split_once('=').map(|(key, text)| (key.trim(), text.trim())).ok_or("expected KEY=VALUE")?;
    if key.split('.').count() > MAX_NESTING {
        return Err(format!("a key cannot be nested more than {MAX_NESTING} deep"));
    }
    let parsed = toml::from_str::<Table>(&format!("value = {text}")).ok().and_then(|mut table| table.remove("value"));
    let parsed = parsed.or_else(|| serde_json::from_str(text).ok().map(Value::Array));
    let value = (!text.is_empty()).then(|| parsed.unwrap_or_else(|| text.into()));
    let Some(key) = key.strip_prefix("arm.") else { return set(table, key, value) };

    let arms = table.get_mut("arm").and_then(Value::as_array_mut).ok_or("the experiment has no [[arm]]")?;
    let own_key =
        |arm: &Value| key.strip_prefix(arm.get("name").or(arm.get("algorithm"))?.as_str()?)?.strip_prefix('.');
    let targets: Vec<_> = arms.iter().map(own_key).collect();
    let for_all = targets.iter().all(Option::is_none);
    for (arm, target) in arms.iter_mut().filter_map(Value::as_object_mut).zip(targets) {
        if let Some(key) = target.or(for_all.then_some(key)) {
            set(arm, key, value.clone())?;
        }
    }
    Ok(())
}

fn set(table: &mut Table, key: &str, value: Option<Value>) -> Result<(), String> {
    let Some((first, rest)) = key.split_once('.') else {
        match value {
            Some(value) => table.insert(key.to_owned(), value),
            None => table.shift_remove(key),
        };
        return Ok(());
    };
    let inner = table.entry(first).or_insert_with(|| Table::new().into());
    set(inner.as_object_mut().ok_or_else(|| format!("`{first}` is not a table"))?, rest, value)
}
