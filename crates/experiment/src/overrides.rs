//! `--set KEY=VALUE`.

use branchwise_input::Table;
use serde_json::Value;

use crate::arms;

const MAX_NESTING: usize = 32;
const NO_ARMS: &str = "the experiment has no [[arm]]";

/// Sets a dotted key. The value is read as TOML or a JSON list, or else taken as text. `arm.NAME.KEY` sets a
/// key of one arm, and `arm.KEY` sets it in all that use it. With no value, the key is removed.
pub(crate) fn apply(table: &mut Table, assignment: &str) -> Result<(), String> {
    let (key, text) =
        assignment.split_once('=').map(|(key, text)| (key.trim(), text.trim())).ok_or("expected KEY=VALUE")?;
    if key.split('.').count() > MAX_NESTING {
        return Err(format!("a key cannot be nested more than {MAX_NESTING} deep"));
    }
    let parsed = toml::from_str::<Table>(&format!("value = {text}")).ok().and_then(|mut table| table.remove("value"));
    let parsed = parsed.or_else(|| serde_json::from_str(text).ok().map(Value::Array));
    let value = (!text.is_empty()).then(|| parsed.unwrap_or_else(|| text.into()));
    match key.strip_prefix("arm.") {
        Some(key) => set_in_arms(table.get_mut("arm").and_then(Value::as_array_mut).ok_or(NO_ARMS)?, key, value),
        None => set(table, key, value),
    }
}

fn set_in_arms(all: &mut Vec<Value>, key: &str, value: Option<Value>) -> Result<(), String> {
    let own_key = |name: &str| key.strip_prefix(name)?.strip_prefix('.');
    let is_named = |arm: &Table| arms::by_name(arm).iter().any(|(name, _)| own_key(name).is_some());
    let tables = || all.iter().filter_map(Value::as_object);
    let (for_one, is_used) = (tables().any(is_named), tables().any(|arm| arms::uses(arm, key)));
    for mut arm in std::mem::take(all) {
        match arm.as_object_mut() {
            Some(table) if is_named(table) => {
                for (name, mut part) in arms::by_name(table) {
                    own_key(&name).map_or(Ok(()), |key| set(&mut part, key, value.clone()))?;
                    all.push(part.into());
                }
                continue;
            }
            // A key that no arm uses goes to all, so that it is refused.
            Some(table) if !for_one && (value.is_none() || !is_used || arms::uses(table, key)) => {
                set(table, key, value.clone())?;
            }
            _ => {}
        }
        all.push(arm);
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
