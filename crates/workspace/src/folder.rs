//! A folder as an environment: snapshots of its files, commands in a sandbox, and a command as the verifier.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use branchwise_agent::{AgentSettings, Archive, Branching, Contract, Difference, Effect, Environment};
use branchwise_agent::{Manner, Observation, Place, Result, Tool, ToolCall, Verdict, bad_input, object};
use branchwise_input::Table;
use branchwise_sandbox::{Execution, Limits, Scratch};
use serde_json::{Value, json};

use crate::archive::FolderArchive;
use crate::bench::Bench;
use crate::diff::diff;
use crate::patch::Patch;
use crate::scope::normalise;
use crate::snapshot::{Snapshot, in_the_way};
use crate::tools::{BUILT_IN, SANDBOXED, use_tool};
use crate::{FileTool, FolderSettings, verifier};

const LISTED_FILES: usize = 40;
/// If the files that may be changed are no larger than this together, they are shown whole.
const SHOWN_BYTES: usize = 2000;
/// Up to this many files, the path of one that must exist is decoded as a choice among them.
const CHOICE_OF_FILES: usize = 200;

/// A folder that is only read. Each place is a snapshot of it with a branch's changes.
pub struct Folder {
    pub(crate) bench: Bench,
    pub(crate) archive: FolderArchive,
    _files: Option<Scratch>,
}

impl Folder {
    /// Reads the settings' workspace, and checks their scope and the sandbox. The `agent`'s own journal and memory are
    /// no part of it, should they lie there. This blocks.
    pub async fn open(settings: &FolderSettings, agent: &AgentSettings) -> Result<Self> {
        let memory_lock = agent.memory.as_ref().map(|path| path.with_extension("lock"));
        let ours: Vec<_> = [agent.out.clone(), agent.memory.clone(), memory_lock].into_iter().flatten().collect();
        let bench = Bench::open(settings, &ours).await?;
        Ok(Self { archive: FolderArchive::new(&bench, settings), bench, _files: None })
    }

    /// Likewise, if the settings have a workspace. If not, they may have nothing that needs one.
    pub async fn open_if_any(settings: &FolderSettings, agent: &AgentSettings) -> Result<Option<Arc<Self>>> {
        if settings.workspace.is_none() {
            return settings.check().map(|()| None);
        }
        Ok(Some(Arc::new(Self::open(settings, agent).await?)))
    }

    /// Keeps a temporary folder for as long as this lasts.
    #[must_use]
    pub fn keeping(self, files: Scratch) -> Self {
        Self { _files: Some(files), ..self }
    }

    /// Has Python import from these folders of each copy, before any installed package.
    #[must_use]
    pub fn importing_from(mut self, folders: &[&str]) -> Self {
        self.bench.sandbox.import_roots = folders.iter().map(PathBuf::from).collect();
        self
    }

    /// What a place changes, as a unified diff.
    pub fn diff(&self, place: &Place) -> Result<String> {
        Ok(diff(&self.bench.start, place.get()?))
    }

    /// A place with these files as they were at the start.
    pub fn without_changes_to(&self, place: &Place, paths: &[String]) -> Result<Place> {
        let originals = paths.iter().map(|path| (path.clone(), self.bench.start.get(path).cloned()));
        Ok(place.get::<Snapshot>()?.with(originals.collect()).into())
    }

    /// Runs a command in a copy of a place, with these further files in it. What it changes is thrown away.
    pub async fn run(&self, place: &Place, command: &str, files: &[(&str, &str)], limits: Limits) -> Result<Execution> {
        self.bench.run_in(place.get()?, command, files, limits).await
    }

    /// A tool of your own that works on this folder, as an agent takes it.
    pub fn tool(self: &Arc<Self>, tool: Arc<dyn FileTool>) -> Arc<dyn Tool> {
        Arc::new(OnFolder { folder: self.clone(), tool })
    }
}

struct OnFolder {
    folder: Arc<Folder>,
    tool: Arc<dyn FileTool>,
}

#[async_trait]
impl Tool for OnFolder {
    fn contract(&self) -> Contract {
        self.tool.contract()
    }

    async fn call(&self, place: &Place, arguments: &Table) -> Result<Observation> {
        use_tool(&*self.tool, &self.folder.bench, place, arguments).await
    }
}

#[async_trait]
impl Environment for Folder {
    fn branching(&self) -> Branching {
        Branching::Snapshot
    }

    fn tools(&self) -> Vec<Contract> {
        BUILT_IN.iter().map(|tool| tool.contract()).collect()
    }

    async fn reset(&self) -> Result<Place> {
        Ok(self.bench.start.clone().into())
    }

    /// The files, and what the verifier says of them.
    fn describe(&self, place: &Place, verdict: &Verdict) -> Result<String> {
        let files = place.get::<Snapshot>()?.visible_files();
        let more = (files.len() > LISTED_FILES).then(|| format!("and {} more", files.len() - LISTED_FILES));
        let names: Vec<_> = files.keys().copied().take(LISTED_FILES).chain(more.as_deref()).collect();
        let writable = files.iter().filter(|(path, _)| self.bench.scope.check_write(path).is_ok());
        let own: Vec<_> = writable.filter_map(|(path, file)| Some((path, file.text()?))).collect();
        let mut shown = String::new();
        if own.iter().map(|(_, text)| text.len() + 40).sum::<usize>() <= SHOWN_BYTES {
            shown.extend(own.iter().map(|(path, text)| format!("\n\n{path}:\n```\n{}\n```", text.trim_end())));
        }
        let check =
            if self.has_verifier() { format!("The check says:\n{}\n\n", verdict.output) } else { String::new() };
        Ok(format!("{check}Files: {}{shown}", names.join(", ")))
    }

    async fn call(&self, place: &Place, name: &str, arguments: &Table) -> Result<Observation> {
        let tool = BUILT_IN.into_iter().find(|tool| tool.contract().name == name);
        use_tool(tool.ok_or_else(|| bad_input(format!("there is no tool `{name}`")))?, &self.bench, place, arguments)
            .await
    }

    fn has_verifier(&self) -> bool {
        !self.bench.verify.is_empty()
    }

    async fn verdict(&self, place: &Place, at_start: Option<&Verdict>) -> Result<Verdict> {
        verifier::judge(&self.bench, place.get()?, at_start).await
    }

    fn narrow(&self, place: &Place, contract: &Contract, schema: &mut Value) -> Result<()> {
        let files = place.get::<Snapshot>()?.visible_files();
        if files.len() > CHOICE_OF_FILES {
            return Ok(());
        }
        let properties = contract.parameters["properties"].as_object().into_iter().flatten();
        for (key, property) in properties.filter(|(_, property)| property["x-exists"] == true) {
            let allowed =
                files.keys().filter(|path| property["format"] == "path" || self.bench.scope.check_write(path).is_ok());
            if let paths @ [_, ..] = &allowed.collect::<Vec<_>>()[..] {
                schema["properties"][key] = json!({"enum": paths});
            }
        }
        Ok(())
    }

    fn check(&self, contract: &Contract, call: &mut ToolCall) -> Result<(), String> {
        for (name, value) in &mut call.arguments {
            let format = &contract.parameters["properties"][name]["format"];
            if let Some(path) = value.as_str()
                && (format == "path" || format == "writable-path")
            {
                let path = normalise(path)?;
                if format == "writable-path" {
                    self.bench.scope.check_write(&path)?;
                }
                *value = path.into();
            }
        }
        Ok(())
    }

    fn merge(&self, start: &Place, first: &Place, second: &Place) -> Result<Option<Place>> {
        let start = start.get::<Snapshot>()?;
        let first = first.get::<Snapshot>()?;
        let taken = first.since(start);
        let changes = second.get::<Snapshot>()?.since(start);
        let clashes =
            |path: &String| taken.contains_key(path) || !taken.is_empty() && in_the_way(&first.files(), path).is_some();
        Ok((!changes.keys().any(clashes)).then(|| first.with(changes).into()))
    }

    fn difference(&self, before: &Place, after: &Place) -> Difference {
        let (Ok(before), Ok(after)) = (before.get(), after.get()) else { return Difference::default() };
        Difference { diff: diff(before, after), deleted: Patch::new(before, after).deleted() }
    }

    fn redact(&self, text: String) -> String {
        self.bench.start.secrets().mask(&text)
    }

    fn manner(&self) -> Manner {
        let mut manner = Manner {
            job: Some("You work on a folder of files through tools, and then finish."),
            here: "on these files",
            going_back_is_futile: true,
            lists_choices: false,
            compares_with_start: true,
            tools_give_way: true,
            ..Manner::default()
        };
        if self.has_verifier() {
            let mut test = Contract::new("test", "Run the check.", object(json!({}), 0), Effect::ReadOnly);
            test.timeout = SANDBOXED;
            manner.job = Some("You work on a folder of files through tools, until a check passes.");
            manner.verdict_tool = Some(test);
            manner.fused = &[["edit", "test"]];
        }
        manner
    }

    fn archive(&self) -> Option<&dyn Archive> {
        Some(&self.archive)
    }
}
