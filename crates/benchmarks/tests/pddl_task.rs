//! The PDDL task, against a scripted model.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use branchwise_lm::{self as lm, Completion, Continuation, FinishReason, Meter, Model, Prompt, Sampling, Score, Tally};
use branchwise_search::{Settings, Stop};
use branchwise_task::{Attempt, Graded, Task};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Believes that going somewhere takes you there, unless the place is `bog`.
#[derive(Default)]
struct Walker {
    prompts: Mutex<Vec<String>>,
}

#[async_trait]
impl lm::LanguageModel for Walker {
    fn info(&self) -> lm::ModelInfo {
        lm::ModelInfo::default()
    }

    async fn score(&self, prompt: Prompt, continuations: Vec<Continuation>, _: &Tally) -> lm::Result<Vec<Score>> {
        self.prompts.lock().unwrap().push(format!("{prompt:?}"));
        let logprob = |continuation| if format!("{continuation:?}").contains("bog") { -1.0 } else { -2.0 };
        Ok(continuations.iter().map(|continuation| Score::new(vec![0], vec![logprob(continuation)])).collect())
    }

    async fn generate(&self, prompt: Prompt, _: &Sampling, _: &Tally) -> lm::Result<Vec<Completion>> {
        self.prompts.lock().unwrap().push(format!("{prompt:?}"));
        let Prompt::Text(prompt) = prompt else { unreachable!() };
        let (from, to) = prompt.rsplit("(go ").next().unwrap().split(')').next().unwrap().split_once(' ').unwrap();
        let text = if to == "bog" { " glug".into() } else { format!(" now (at {to}); no longer (at {from}).") };
        Ok(vec![Completion::new(text, FinishReason::Stop, Vec::new(), Vec::new())])
    }
}

const EFFECT: &str = "(and (not (at ?a)) (at ?b))";

fn files(effect: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    let action = format!("(:action go :parameters (?a ?b) :precondition (and (at ?a) (road ?a ?b)) :effect {effect})");
    write("domain.pddl", &format!("(define (domain walk) (:predicates (at ?a) (road ?a ?b)) {action})"));
    let roads = "(road home bog) (road home hill) (road hill town) (road hill home)";
    write(
        "trip.pddl",
        &format!("(define (problem trip) (:objects town home bog hill) (:init (at home) {roads}) (:goal (at town)))"),
    );
    write("policy.txt", "{state} {goal}");
    write("judge.txt", "{state} {goal} {action}");
    write("world.txt", "{state} {action}");
    folder
}

fn load(folder: &Path, mut options: Value) -> branchwise_task::Result<Task> {
    if options.get("generate").is_none() {
        options["domain"] = json!("domain.pddl");
        options["problems"] = json!(".");
    }
    branchwise_tasks::registry().load("pddl", options.as_object().unwrap(), folder)
}

fn solve(task: &Task, algorithm: &str, arm: Value) -> (Graded, Vec<String>) {
    let walker = Arc::new(Walker::default());
    let models = BTreeMap::from([("model".to_owned(), Model::new(walker.clone()))]);
    let solver = task.arm(arm.as_object().unwrap(), &Settings::default()).unwrap();
    let report = futures::executor::block_on(
        solver.solve(0, &Attempt::new(Settings::named(algorithm).unwrap(), 0, &models, Meter::default())),
    );
    (report.unwrap(), walker.prompts.lock().unwrap().clone())
}

#[test]
fn a_model_arm_never_consults_the_simulator_to_select_or_to_stop() {
    // In the second world an action undoes the walker, and in the third it reaches every place at once.
    let worlds = [EFFECT, "(not (at ?a))", "(forall (?c) (at ?c))"];
    for algorithm in ["greedy", "rap", "mcts"] {
        let runs = worlds.map(|effect| {
            let prompts = json!({"policy": "policy.txt", "self_evaluation": "judge.txt", "world_model": "world.txt"});
            let task = load(files(effect).path(), json!({"prompts": prompts})).unwrap();
            let (report, prompts) = solve(&task, algorithm, json!({"world_model": "model"}));
            // Notes are part of the grading, after the search.
            let mut nodes = json!(report.tree.nodes);
            nodes.as_array_mut().unwrap().iter_mut().for_each(|node| node["notes"] = json!(null));
            (report.solved, (nodes, report.plan, report.stop, prompts))
        });
        assert_eq!(runs[0].1, runs[1].1);
        assert_eq!(runs[0].1, runs[2].1);
        assert_eq!([runs[0].0, runs[1].0], [algorithm != "greedy", false], "only the verdict may differ");
    }
}

#[test]
fn an_unusable_prediction_is_a_counted_dead_end() {
    let task = load(files(EFFECT).path(), json!({})).unwrap();
    assert_eq!(solve(&task, "greedy", json!({"world_model": "model"})).0.stop, Stop::DeadEnd);
    let (report, _) = solve(&task, "mcts", json!({"world_model": "model"}));
    assert_eq!((report.solved, report.plan.join("")), (true, "(go home hill)(go hill town)".into()));
    assert_eq!(report.counts["predictions_unusable"], 1);
    assert_eq!(report.counts["predictions_right"], report.counts["predictions"] - 1);
}

#[test]
fn rewards_follow_their_weights_and_a_zero_weight_costs_no_call() {
    let task = load(files(EFFECT).path(), json!({})).unwrap();
    let (report, prompts) = solve(&task, "mcts", json!({"reward": {"likelihood": 2, "self_evaluation": 0, "goal": 7}}));
    assert_eq!(report.reward, 2.0 * -2.0 * 2.0 + 7.0);
    assert!(prompts.iter().all(|prompt| !prompt.contains("Verdict")));
    assert!(solve(&task, "mcts", json!({"policy": "uniform"})).1.is_empty());
}

#[test]
fn examples_are_made_up_and_never_the_problem_itself() {
    let folder = files(EFFECT);
    let task = load(folder.path(), json!({"shots": 3})).unwrap();
    task.arm(&Default::default(), &Settings::default()).unwrap();
    for (name, text) in task.prompts() {
        assert_eq!(text.matches("\n\n").count(), 4, "{name}: {text}");
        assert!(!text.contains("home") && !text.contains("town"));
    }
    let task = load(folder.path(), json!({"examples": "trip.pddl"})).unwrap();
    let error = task.arm(&Default::default(), &Settings::default()).err().unwrap();
    assert_eq!(error.to_string(), "the example trip is the problem trip, which is being evaluated");
}

#[test]
fn a_phrasing_file_changes_the_words() {
    let folder = files(EFFECT);
    let text = "\u{feff}[predicates]\r\nAT = 'I am at {0}'\r\n[actions]\r\ngo = 'walk to {1} from {0}'\r\n[objects]\r\nhome = 'my house'";
    std::fs::write(folder.path().join("words.toml"), text).unwrap();
    let (_, prompts) = solve(&load(folder.path(), json!({"phrasing": "words.toml"})).unwrap(), "greedy", json!({}));
    assert!(prompts.iter().any(|prompt| prompt.contains(r"I am at my house\nAction: walk to hill from my house")));
}

#[test]
fn wrong_settings_and_files_are_explained() {
    let folder = files(EFFECT);
    std::fs::write(folder.path().join("words.toml"), "[actions]\ngo = 'walk to {1}'").unwrap();
    std::fs::write(folder.path().join("typo.txt"), "{state} {goal} {plan}").unwrap();
    for (options, expected) in [
        (json!({"shot": 2}), "unknown key `shot`: did you mean `shots`?"),
        (json!({"phrasing": "words.toml"}), "words.toml: the action `go`: it must have each of its 2 arguments once"),
        (json!({"prompts": {"world_model": "policy.txt"}}), "policy.txt: the prompt needs {action}"),
        (json!({"prompts": {"policy": "typo.txt"}}), "typo.txt: this prompt has no {plan}"),
        (json!({"examples": "none/*.pddl"}), "no .pddl file is there"),
        (json!({"generate": {"steps": 3}}), "steps must be an even number from 2 to 12"),
        (json!({"generate": {"steps": 2, "blocks": 2, "count": 50}}), "found only 2 problems"),
    ] {
        let error = load(folder.path(), options).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn generated_problems_have_exactly_the_length_asked_for() {
    let task = load(Path::new(""), json!({"generate": {"steps": 6, "count": 5}})).unwrap();
    let solver = task.arm(json!({"policy": "uniform"}).as_object().unwrap(), &Settings::default()).unwrap();
    for (problem, depth) in (0..5).flat_map(|problem| [(problem, 5), (problem, 6)]) {
        let mut settings = Settings::named("mcts").unwrap();
        settings.iterations = 10_000;
        settings.depth = Some(depth);
        let attempt = Attempt::new(settings, 0, &BTreeMap::new(), Meter::default());
        assert_eq!(futures::executor::block_on(solver.solve(problem, &attempt)).unwrap().solved, depth == 6);
    }
}

#[test]
fn the_local_view_shows_the_policy_no_name_and_keeps_what_it_showed() {
    let task = load(files(EFFECT).path(), json!({"view": "local"})).unwrap();
    let (report, prompts) = solve(&task, "mcts", json!({}));
    assert!(report.solved);
    assert!(prompts.iter().all(|prompt| ["home", "hill", "bog", "town"].iter().all(|name| !prompt.contains(name))));
    let shown: Vec<_> = report.tree.nodes[1..].iter().map(|node| &node.notes["local_facts"]).collect();
    assert_eq!(prompts, Vec::from_iter(shown.iter().map(|facts| format!("Text({:?})", format!("{facts}\nVerdict:")))));
}

#[test]
fn a_failed_path_is_a_short_solution_of_the_part_that_it_reached() {
    let folder = tempfile::tempdir().unwrap();
    let start = "(handempty) (ontable a) (ontable b) (ontable c) (clear a) (clear b) (clear c)";
    let text = format!("(define (problem p) (:objects a b c) (:init {start}) (:goal (and (on a b) (on b c))))");
    std::fs::write(folder.path().join("p.pddl"), text).unwrap();
    let keys = json!({"problems": "p.pddl"});
    let task = branchwise_tasks::registry().load("pddl", keys.as_object().unwrap(), folder.path()).unwrap();
    let in_hindsight = |path: &str| task.hindsight(0, &Vec::from_iter(path.split(", ").map(str::to_owned)));

    let wandering = "(pick-up a), (stack a c), (unstack a c), (stack a b), (pick-up c)";
    let part = in_hindsight(wandering).unwrap().unwrap();
    assert!(part.is_relabelled);
    assert_eq!(part.route, [[true, false, false], [false, true, false]]);
    assert_eq!(solve(&part.task, "mcts", json!({"policy": "uniform"})).0.tree.statement.unwrap(), "Goal: red on blue");

    let whole = in_hindsight("(pick-up b), (stack b c), (pick-up a), (stack a b)").unwrap().unwrap();
    assert_eq!((whole.is_relabelled, whole.route.len()), (false, 4));
    assert!(in_hindsight("(pick-up c), (stack c a)").unwrap().is_none());
    assert!(in_hindsight("(stack a b)").err().unwrap().to_string().contains("(stack a b) does not apply"));
}
