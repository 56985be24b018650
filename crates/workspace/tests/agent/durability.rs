//! Irreversible calls, and resuming from every point of the journal.

use branchwise_workspace::apply_result;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use branchwise_agent::{
    Contract, Effect, Observation, Place, Question, QuestionKind, Stop, Strategy, Supervisor, Tool,
};
use branchwise_input::Table;
use serde_json::json;

use crate::support::{BUG, FIXED, Project, Scripted, call, edit, scripted, shell};

/// Counts its calls. As a supervisor it approves or declines all, and knows whether a call took effect.
struct Mail {
    sent: AtomicUsize,
    approves: bool,
}

#[async_trait]
impl Tool for Mail {
    fn contract(&self) -> Contract {
        Contract::new("mail", "Send a mail.", json!({"properties": {"to": {"type": "string"}}}), Effect::Irreversible)
    }

    async fn call(&self, _: &Place, _: &Table) -> branchwise_agent::Result<Observation> {
        Ok(Observation::new(format!("Mail {} is sent.", self.sent.fetch_add(1, SeqCst))))
    }
}

#[async_trait]
impl Supervisor for Mail {
    async fn ask(&self, question: &Question) -> Result<Option<bool>, String> {
        Ok(Some(if question.kind == QuestionKind::Outcome { self.sent.load(SeqCst) > 0 } else { self.approves }))
    }
}

fn mail(sent: usize, approves: bool) -> Arc<Mail> {
    Arc::new(Mail { sent: sent.into(), approves })
}

/// Makes a note, mails, and then fixes the bug.
fn model() -> Arc<Scripted> {
    scripted(|prompt| match prompt.matches("assistant:\n{").count() {
        0 => vec![shell("echo note >> notes.txt")],
        1 => ["a", "b"].map(|to| call("mail", json!({"to": to}))).into(),
        _ => vec![edit("+", "*")],
    })
}

#[tokio::test]
async fn an_irreversible_call_never_runs_in_a_search_and_waits_for_approval() {
    let mut project = Project::new(Strategy::Tree);
    let tool = mail(0, true);
    project.settings.max_steps = 12;
    let tools: [Arc<dyn Tool>; 1] = [tool.clone()];
    let waiting = project.run_with(&model(), &tools, None).await.unwrap().outcome;
    assert_eq!(
        (waiting.stop, waiting.question.unwrap().preview.as_str(), tool.sent.load(SeqCst)),
        (Stop::NeedsApproval, "mail {\"to\":\"a\"}", 0)
    );
    let approved = project.run_with(&model(), &tools, Some(tool.clone())).await.unwrap().outcome;
    assert_eq!((approved.stop, tool.sent.load(SeqCst)), (Stop::Verified, 1));

    project.write("other.txt", "");
    let refusal = project.run_with(&model(), &tools, Some(tool.clone())).await.err().unwrap().to_string();
    assert!(refusal.contains("a new run could repeat them"), "{refusal}");

    let declined =
        Project::new(Strategy::React).run_with(&model(), &tools, Some(mail(0, false))).await.unwrap().outcome;
    assert_eq!((declined.turns[1].result.as_str(), tool.sent.load(SeqCst)), ("The user declined this call.", 1));
}

/// Each entry is synced before the next thing happens, so a kill leaves some whole entries and perhaps a part of one.
#[tokio::test]
async fn a_kill_at_each_point_of_the_journal_resumes_without_repeating_an_effect() {
    for strategy in [Strategy::React, Strategy::Tree] {
        let mut project = Project::new(strategy);
        let tool = mail(0, true);
        project.settings.max_steps = 12;
        let mut whole = project.run_with(&model(), &[tool.clone() as Arc<dyn Tool>], Some(tool)).await.unwrap();
        apply_result(&mut whole).unwrap();
        let path = whole.outcome.folder.join("journal.jsonl");
        let notes = project.workspace().join("notes.txt");
        let journal = std::fs::read_to_string(&path).unwrap();
        let entries: Vec<_> = journal.split_inclusive('\n').collect();
        let intent = entries.iter().position(|entry| entry.contains("\"effect\":\"irreversible\"")).unwrap();

        for (kept, happened) in (0..entries.len()).flat_map(|kept| [(kept, false), (kept, true)]) {
            let mailing = kept == intent + 1;
            let applying = kept == entries.len() - 1;
            if happened && !mailing && !applying {
                continue;
            }
            let cut = entries[..kept].concat() + &entries[kept][..kept % 2 * 20];
            std::fs::write(&path, &cut).unwrap();
            project.write("shapes.py", BUG);
            if !(applying && happened) {
                std::fs::remove_file(&notes).unwrap();
            }
            let tool = mail(usize::from(kept > intent + 1 || happened), true);
            let model = model();
            if mailing {
                let stopped = project.run_with(&model, &[tool.clone() as Arc<dyn Tool>], None).await.unwrap().outcome;
                assert_eq!((stopped.stop, tool.sent.load(SeqCst)), (Stop::UnknownOutcome, usize::from(happened)));
            }
            let mut resumed =
                project.run_with(&model, &[tool.clone() as Arc<dyn Tool>], Some(tool.clone())).await.unwrap();
            apply_result(&mut resumed).unwrap();
            let facts = |outcome: &branchwise_agent::Outcome| (outcome.stop, outcome.diff.clone(), outcome.steps);
            assert_eq!(
                (facts(&resumed.outcome), tool.sent.load(SeqCst)),
                (facts(&whole.outcome), 1),
                "{strategy:?} {kept}"
            );
            assert_eq!((project.read("shapes.py").as_str(), project.read("notes.txt").as_str()), (FIXED, "note\n"));
            let replies = entries[kept..].iter().filter(|entry| entry.contains("\"entry\":\"reply\"")).count();
            assert_eq!(model.prompts.lock().unwrap().len(), replies, "{strategy:?} {kept}");
        }
    }
}

#[tokio::test]
async fn another_task_or_a_newer_format_is_refused_and_other_files_start_afresh() {
    let mut project = Project::new(Strategy::React);
    let model = scripted(|_| vec![edit("+", "*")]);
    let folder = project.run(&model).await.outcome.folder;
    project.write("new.txt", "");
    project.run(&model).await;
    assert!(model.prompts.lock().unwrap().len() == 1 && folder.join("journal-1.jsonl").exists(), "it still fits");
    project.write("shapes.py", &format!("{BUG}\n"));
    project.run(&model).await;
    assert_eq!(model.prompts.lock().unwrap().len(), 2);

    project.settings.goal = "Other.".into();
    let refusal = async || project.run_with(&model, &[], None).await.err().unwrap().to_string();
    assert!(refusal().await.contains("its goal was \"Fix area.\" and is now \"Other.\""));
    std::fs::write(folder.join("journal.jsonl"), "{\"format\": 2}\n").unwrap();
    assert!(refusal().await.contains("journal format 2"));
}
