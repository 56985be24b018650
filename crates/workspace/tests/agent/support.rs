//! A scripted model, and a small project with a bug.

use std::path::Path;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use branchwise_agent::{Agent, AgentSettings, Finished, Result, Strategy, Supervisor, Tool};
use branchwise_lm::{
    self as lm, Completion, Continuation, FinishReason, Model, ModelInfo, Prompt, Sampling, Score, Tally,
};
use branchwise_workspace::{Folder, FolderSettings, work};
use serde_json::{Value, json};

pub(crate) const BUG: &str = "def area(w, h):\n    return w + h\n";
pub(crate) const FIXED: &str = "def area(w, h):\n    return w * h\n";

type Script = dyn Fn(&str) -> Vec<String> + Send + Sync;

/// Its samples are the script's replies to the prompt, in turn, each less likely than the last. A byte is a token.
pub(crate) struct Scripted {
    script: Box<Script>,
    pub(crate) prompts: Mutex<Vec<String>>,
}

pub(crate) fn scripted(script: impl Fn(&str) -> Vec<String> + Send + Sync + 'static) -> Arc<Scripted> {
    Arc::new(Scripted { script: Box::new(script), prompts: Mutex::default() })
}

/// A model that makes these calls one after the other, and then repeats the last.
pub(crate) fn in_order(calls: Vec<String>) -> Arc<Scripted> {
    scripted(move |prompt| vec![calls[(prompt.matches("assistant:\n").count() - 1).min(calls.len() - 1)].clone()])
}

#[async_trait]
impl lm::LanguageModel for Scripted {
    fn info(&self) -> ModelInfo {
        ModelInfo::default()
    }

    fn check_scoring(&self) -> lm::Result<()> {
        Err(lm::Error::Request("it only follows its script".into()))
    }

    async fn score(&self, _: Prompt, _: Vec<Continuation>, _: &Tally) -> lm::Result<Vec<Score>> {
        unreachable!("it says that it cannot score")
    }

    async fn generate(&self, prompt: Prompt, sampling: &Sampling, tally: &Tally) -> lm::Result<Vec<Completion>> {
        let Prompt::Text(prompt) = prompt else { unreachable!("this model has no chat template") };
        tally.record(&prompt.bytes().map(u32::from).collect::<Vec<_>>(), 0, 0);
        let replies =
            if sampling.constraint.is_some() { (self.script)(&prompt) } else { vec!["Multiply instead.".into()] };
        self.prompts.lock().unwrap().push(prompt);
        let completion =
            |(text, rank): (String, u8)| Completion::new(text, FinishReason::Stop, vec![0], vec![-f32::from(rank)]);
        Ok(replies.into_iter().cycle().zip(0..).take(sampling.n).map(completion).collect())
    }
}

pub(crate) fn call(tool: &str, arguments: Value) -> String {
    json!({"thought": "", "tool": tool, "arguments": arguments}).to_string()
}

pub(crate) fn edit(old: &str, new: &str) -> String {
    call("edit", json!({"path": "shapes.py", "old": old, "new": new}))
}

pub(crate) fn shell(command: &str) -> String {
    call("run", json!({"command": command}))
}

pub(crate) struct Project {
    pub(crate) root: tempfile::TempDir,
    pub(crate) settings: AgentSettings,
    pub(crate) folder: FolderSettings,
}

impl Project {
    pub(crate) fn new(strategy: Strategy) -> Self {
        let root = tempfile::tempdir().unwrap();
        let mut settings = AgentSettings::new("Fix area.");
        settings.strategy = strategy;
        settings.out = Some(root.path().join("out"));
        let mut folder = FolderSettings::new(root.path().join("my project"));
        folder.verify = Some("python3 check.py".into());
        let project = Self { root, settings, folder };
        project.write("shapes.py", BUG);
        project.write("check.py", "from shapes import area\nassert area(3, 4) == 12, area(3, 4)\n");
        project
    }

    pub(crate) fn workspace(&self) -> &Path {
        self.folder.workspace.as_ref().unwrap()
    }

    pub(crate) fn write(&self, name: impl AsRef<Path>, text: &str) {
        let path = self.workspace().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.workspace().join(name)).unwrap()
    }

    pub(crate) async fn run(&self, model: &Arc<Scripted>) -> Finished {
        self.run_with(model, &[], None).await.unwrap()
    }

    pub(crate) async fn run_with(
        &self,
        model: &Arc<Scripted>,
        tools: &[Arc<dyn Tool>],
        supervisor: Option<Arc<dyn Supervisor>>,
    ) -> Result<Finished> {
        let folder = Arc::new(Folder::open(&self.folder, &self.settings).await?);
        let mut agent = Agent::within(folder, self.settings.clone(), tools, None).await?;
        if let Some(supervisor) = supervisor {
            agent = agent.supervised(supervisor);
        }
        work(agent, Model::new(model.clone())).await
    }

    /// What the model is told after each of these calls.
    pub(crate) async fn results(&mut self, calls: Vec<String>) -> Vec<String> {
        self.settings.max_steps = calls.len();
        let finished = self.run(&in_order(calls)).await;
        let last = finished.traces[0].search.tree.states().next_back().map(|(_, state)| state);
        last.unwrap().turns().map(|turn| turn.result.clone()).collect()
    }
}

#[track_caller]
pub(crate) fn assert_each_has(texts: &[String], parts: &[&str]) {
    assert_eq!(texts.len(), parts.len(), "{texts:#?}");
    texts.iter().zip(parts).for_each(|(text, part)| assert!(text.contains(part), "{part:?} is not in {text:?}"));
}
