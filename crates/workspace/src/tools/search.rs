//! Finding text and definitions in the workspace.

use async_trait::async_trait;
use branchwise_agent::{Contract, Effect, object, phrase, text};
use branchwise_input::Table;
use serde_json::json;

use super::context::{FileTool, ToolContext};
use super::syntax;

const MAX_MATCHES: usize = 30;
const LINE_CHARACTERS: usize = 160;

/// Lists the lines, from 0, that `find` gives for each text file.
fn list(context: &ToolContext<'_>, find: impl Fn(&str, &str) -> Vec<usize>) -> String {
    let mut found = Vec::new();
    for (path, content) in
        context.snapshot.visible_files().into_iter().filter_map(|(path, file)| Some((path, file.text()?)))
    {
        found.extend(find(path, content).into_iter().map(|line| (path, content, line)));
    }
    let show = |&(path, content, line): &(&str, &str, usize)| {
        let text: String = content.lines().nth(line).unwrap_or_default().trim().chars().take(LINE_CHARACTERS).collect();
        format!("{path}:{}: {text}\n", line + 1)
    };
    format!("{}({} found.)", found.iter().take(MAX_MATCHES).map(show).collect::<String>(), found.len())
}

pub(super) struct Text;

#[async_trait]
impl FileTool for Text {
    fn contract(&self) -> Contract {
        let parameters = object(json!({"text": phrase(200)}), 1);
        Contract::new("search", "List the lines that have a text, in any letter case.", parameters, Effect::ReadOnly)
    }

    async fn run(&self, arguments: &Table, context: &mut ToolContext<'_>) -> Result<String, String> {
        let wanted = text(arguments, "text").to_lowercase();
        Ok(list(context, |_, content| {
            content
                .to_lowercase()
                .lines()
                .enumerate()
                .filter(|(_, line)| line.contains(&wanted))
                .map(|(at, _)| at)
                .collect()
        }))
    }
}

pub(super) struct Symbols;

#[async_trait]
impl FileTool for Symbols {
    fn contract(&self) -> Contract {
        let parameters = object(json!({"name": {"type": "string", "maxLength": 200}}), 1);
        Contract::new(
            "symbols",
            "List the functions and classes whose names have `name` in them.",
            parameters,
            Effect::ReadOnly,
        )
    }

    async fn run(&self, arguments: &Table, context: &mut ToolContext<'_>) -> Result<String, String> {
        let wanted = text(arguments, "name").to_lowercase();
        Ok(list(context, |path, content| {
            let definitions =
                if content.to_lowercase().contains(&wanted) { syntax::definitions(path, content) } else { Vec::new() };
            definitions
                .into_iter()
                .filter(|(name, _)| name.to_lowercase().contains(&wanted))
                .map(|(_, line)| line)
                .collect()
        }))
    }
}
