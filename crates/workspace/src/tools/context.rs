//! The seam for tools that work on files, and the workspace as one call sees it.

use std::path::Path;

use async_trait::async_trait;
use branchwise_agent::{Contract, Error, Observation, Place, Result};
use branchwise_input::Table;

use crate::bench::Bench;
use crate::checkout::Checkout;
use crate::snapshot::{Snapshot, in_the_way};

/// Something that an agent can do to a folder.
#[async_trait]
pub trait FileTool: Send + Sync {
    /// Its contract. A text of the format `path` must lie in the workspace, and one of the format `writable-path` among
    /// the files that may be changed.
    fn contract(&self) -> Contract;

    /// Runs it, with arguments that meet the contract. An error is a hint to the model, and changes no file.
    async fn run(&self, arguments: &Table, context: &mut ToolContext<'_>) -> Result<String, String>;
}

pub(crate) async fn use_tool(
    tool: &dyn FileTool,
    bench: &Bench,
    place: &Place,
    arguments: &Table,
) -> Result<Observation> {
    let mut context = ToolContext { bench, snapshot: place.get::<Snapshot>()?.clone(), checkout: None, failure: None };
    let result = tool.run(arguments, &mut context).await.and_then(|output| Ok(output + &context.collect()?));
    if let Some(failure) = context.failure {
        return Err(failure);
    }
    let secrets = bench.start.secrets();
    Ok(match result {
        Ok(output) => Observation::new(secrets.mask(&output)).at(context.snapshot.into()),
        Err(hint) => Observation::hint(secrets.mask(&hint)),
    })
}

/// The workspace as one call sees it.
pub struct ToolContext<'a> {
    pub(super) bench: &'a Bench,
    pub(super) snapshot: Snapshot,
    checkout: Option<Checkout>,
    /// Set if the harness itself failed, which ends the run instead of being told to the model.
    failure: Option<Error>,
}

impl ToolContext<'_> {
    /// A copy of the workspace for this call alone. What a tool that is not read-only changes there is kept.
    pub fn folder(&mut self) -> Result<&Path, String> {
        let checkout = self.checkout.take().map_or_else(|| self.bench.checkouts.take(&self.snapshot), Ok);
        let checkout = self.fatal(checkout)?;
        Ok(self.checkout.insert(checkout).path())
    }

    /// Takes in what was changed in the folder, as far as the scope allows, and says what it does not.
    fn collect(&mut self) -> Result<String, String> {
        let Some(checkout) = self.checkout.take() else { return Ok(String::new()) };
        let changes = self.bench.checkouts.give_back(checkout, &self.bench.path);
        let mut changes = changes.map_err(|error| error.to_string())?;
        let mut refusals = String::new();
        let mut check = |outcome: Result<(), String>| {
            outcome.map_err(|reason| refusals += &format!("\nA change was undone: {reason}.")).is_ok()
        };
        changes.retain(|path, _| check(self.bench.scope.check_write(path)));
        changes.retain(|path, file| {
            let leaks = file.as_ref().is_some_and(|file| self.snapshot.secrets().occur_in(file));
            check(if leaks { Err(format!("`{path}` would hold a secret")) } else { Ok(()) })
        });
        // A file whose removal was undone may now stand where another needs a folder.
        let all = self.snapshot.with(changes.clone());
        let paths = all.files();
        changes.retain(|path, file| {
            let other = file.as_ref().and_then(|_| in_the_way(&paths, path));
            check(other.map_or(Ok(()), |other| Err(format!("`{other}` is in the way"))))
        });
        self.snapshot = self.snapshot.with(changes);
        Ok(refusals)
    }

    pub(super) fn fatal<T>(&mut self, result: Result<T>) -> Result<T, String> {
        result.map_err(|error| self.failure.insert(error).to_string())
    }
}
