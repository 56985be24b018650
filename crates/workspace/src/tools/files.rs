//! Viewing and changing files. These work on the snapshot, so no path or link can lead them outside.

use async_trait::async_trait;
use branchwise_agent::{Contract, Effect, object, text};
use branchwise_input::Table;
use serde_json::{Value, json};

use super::context::{FileTool, ToolContext};
use super::syntax;
use crate::file::{File, Kind};
use crate::snapshot::in_the_way;

const WINDOW: usize = 60;

fn read<'a>(context: &'a ToolContext<'_>, path: &str) -> Result<&'a str, String> {
    if context.snapshot.secrets().paths.contains(path) {
        return Err(format!("`{path}` holds secrets, and is not shown."));
    }
    let file = context.snapshot.get(path).ok_or_else(|| format!("There is no file `{path}`."))?;
    file.text().ok_or_else(|| format!("`{path}` is a link, or not text."))
}

/// Numbered lines, from a line that is counted from 1.
fn window(content: &str, first: usize, count: usize) -> String {
    content.lines().zip(1..).skip(first - 1).take(count).map(|(line, number)| format!("{number}: {line}\n")).collect()
}

/// Refuses a change that breaks a file whose syntax was sound.
fn store(context: &mut ToolContext<'_>, path: &str, content: String) -> Result<(), String> {
    let old = context.snapshot.get(path);
    if let Some(fault) = syntax::fault(path, &content)
        && old.and_then(File::text).is_none_or(|old| syntax::fault(path, old).is_none())
    {
        return Err(format!("Nothing was changed, because it would break the syntax: {fault}"));
    }
    let kind = old.map_or(Kind::Plain, |old| old.kind);
    context.snapshot = context.snapshot.with([(path.into(), Some(File::new(kind, content.into())))].into());
    Ok(())
}

pub(super) struct View;

#[async_trait]
impl FileTool for View {
    fn contract(&self) -> Contract {
        let properties = json!({"path": {"type": "string", "format": "path", "x-exists": true}, "line": {"type": "integer", "minimum": 1}});
        let description = format!("Show {WINDOW} lines of a file, from `line`.");
        let mut contract = Contract::new("view", description, object(properties, 1), Effect::ReadOnly);
        contract.shown_bytes = 6000;
        contract
    }

    async fn run(&self, arguments: &Table, context: &mut ToolContext<'_>) -> Result<String, String> {
        let content = read(context, text(arguments, "path"))?;
        let first = arguments.get("line").and_then(Value::as_f64).unwrap_or(1.0) as usize;
        Ok(format!("{}(The file has {} lines.)", window(content, first, WINDOW), content.lines().count()))
    }
}

/// Replaces a place, which is counted as if every line ended in `\n`. Each new line ends as the line that it replaces
/// did, and further ones as the last of those.
fn replace_keeping_line_ends(raw: &str, place: std::ops::Range<usize>, new: &str) -> String {
    let shown = |&at: &usize| !(raw.as_bytes().get(at) == Some(&b'\n') && raw.as_bytes()[..at].ends_with(b"\r"));
    let [start, end] = [place.start, place.end].map(|at| (0..=raw.len()).filter(shown).nth(at).unwrap_or(raw.len()));
    let line_end = |at: usize| if raw[..at].ends_with('\r') { "\r\n" } else { "\n" };
    let replaced = raw[start..].match_indices('\n').take(raw[start..end].matches('\n').count().max(1));
    let mut ends = replaced.map(|(at, _)| line_end(start + at));
    let mut text = raw[..start].to_owned();
    let mut ending = raw[..start].rfind('\n').map_or("\n", line_end);
    for (number, line) in new.split('\n').enumerate() {
        if number > 0 {
            ending = ends.next().unwrap_or(ending);
            text += ending;
        }
        text += line;
    }
    text + &raw[end..]
}

pub(super) struct Edit;

#[async_trait]
impl FileTool for Edit {
    fn contract(&self) -> Contract {
        let path = json!({"type": "string", "format": "writable-path", "x-exists": true});
        let properties = json!({"path": path, "old": {"type": "string", "minLength": 1}, "new": {"type": "string"}});
        Contract::new(
            "edit",
            "Replace the one place where a file has `old` by `new`.",
            object(properties, 3),
            Effect::Reversible,
        )
    }

    async fn run(&self, arguments: &Table, context: &mut ToolContext<'_>) -> Result<String, String> {
        let path = text(arguments, "path");
        let content = read(context, path)?;
        // The model is shown no carriage returns, and the file keeps them.
        let raw = content;
        let content = &content.replace("\r\n", "\n");
        let [old, new] = ["old", "new"].map(|name| text(arguments, name).replace("\r\n", "\n"));
        let line_of = |at: usize| content[..at].matches('\n').count() + 1;
        let at = match (content.find(&old), content.rfind(&old)) {
            _ if old == new => return Err("`old` and `new` are the same, so nothing would change.".into()),
            (Some(first), Some(last)) if first == last => first,
            (Some(first), Some(last)) => {
                return Err(format!(
                    "`old` is at line {} and again at line {}. Give more of the text.",
                    line_of(first),
                    line_of(last)
                ));
            }
            _ => {
                let lines: Vec<_> = content.lines().take(5000).collect();
                let nearest = similar::get_close_matches(old.lines().next().unwrap_or_default(), &lines, 1, 0.5).pop();
                return Err(format!(
                    "`{path}` does not have `old`.{}",
                    nearest.map(|line| format!(" The nearest line is: {line}")).unwrap_or_default()
                ));
            }
        };
        let changed = replace_keeping_line_ends(raw, at..at + old.len(), &new);
        let line = line_of(at);
        let shown = window(&changed, line.saturating_sub(2).max(1), new.lines().count() + 4);
        store(context, path, changed).map(|()| format!("`{path}` now has:\n{}", shown.trim_end()))
    }
}

pub(super) struct Write;

#[async_trait]
impl FileTool for Write {
    fn contract(&self) -> Contract {
        let properties = json!({"path": {"type": "string", "format": "writable-path"}, "text": {"type": "string"}});
        Contract::new("write", "Create a file, or replace all its text.", object(properties, 2), Effect::Reversible)
    }

    async fn run(&self, arguments: &Table, context: &mut ToolContext<'_>) -> Result<String, String> {
        let path = text(arguments, "path");
        let content = text(arguments, "text");
        if let Some(other) = in_the_way(&context.snapshot.files(), path).or(path.is_empty().then_some(".")) {
            return Err(format!("`{path}` cannot be a file, because `{other}` is in the way."));
        } else if context.snapshot.get(path).is_some() {
            read(context, path)?;
        }
        store(context, path, content.into()).map(|()| format!("Wrote {} lines to `{path}`.", content.lines().count()))
    }
}
