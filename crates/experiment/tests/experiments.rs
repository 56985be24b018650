//! Whole experiments, against a model whose replies are a hash of its prompts.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use branchwise_experiment::{Experiment, Row, Run, RunOptions};
use branchwise_lm::{
    Completion, Continuation, FinishReason, LanguageModel, Model, ModelInfo, Need, Prompt, Result, Reward,
    RewardOptions, Sampling, Score, Tally,
};
use branchwise_tasks::registry;

/// `jitter` changes only the order in which replies arrive. If it is odd, there are two replicas.
struct Hashing {
    jitter: u64,
}

impl Hashing {
    async fn reply(&self, request: impl std::fmt::Debug, tally: &Tally) -> Result<u64> {
        let text = format!("{request:?}");
        let tokens: Vec<_> = text.bytes().map(u32::from).collect();
        let reserved = tally.reserve(Need::reading([&tokens[..]])).await?;
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        for _ in 0..hasher.finish().wrapping_mul(self.jitter) % 5 {
            tokio::task::yield_now().await;
        }
        tally.record(&tokens, 0, 0);
        reserved.close(&[]).await;
        Ok(hasher.finish())
    }
}

#[async_trait]
impl LanguageModel for Hashing {
    fn info(&self) -> ModelInfo {
        ModelInfo::default()
    }

    async fn score(&self, prompt: Prompt, continuations: Vec<Continuation>, tally: &Tally) -> Result<Vec<Score>> {
        let mut scores = Vec::new();
        for continuation in continuations {
            scores.push(Score::new(
                vec![0],
                vec![-((self.reply((&prompt, continuation), tally).await? % 50) as f32) / 10.0],
            ));
        }
        Ok(scores)
    }

    async fn generate(&self, prompt: Prompt, sampling: &Sampling, tally: &Tally) -> Result<Vec<Completion>> {
        let mut replies = Vec::new();
        for sample in 0..sampling.n {
            let hash = self.reply((&prompt, sampling.seed, sample), tally).await?;
            let text =
                [" The answer is 28.", " The answer is 50.", " Finally?", " Then 9.", " How many?"][hash as usize % 5];
            replies.push(Completion::new(text.into(), FinishReason::Stop, Vec::new(), Vec::new()));
        }
        Ok(replies)
    }

    async fn reward(&self, prompt: Prompt, _: &RewardOptions, tally: &Tally) -> Result<Vec<Reward>> {
        Ok(vec![Reward::new(vec![(self.reply(prompt, tally).await? % 10) as f32])])
    }
}

fn experiment(text: &str, overrides: &[&str]) -> branchwise_experiment::Result<Experiment> {
    Experiment::from_table(
        toml::from_str(text).unwrap(),
        &overrides.iter().map(|it| it.to_string()).collect::<Vec<_>>(),
        &registry(),
    )
}

/// The run with its rows in order and untimed, and the lines of its trees.
fn run(experiment: &Experiment, threads: usize, jitter: u64) -> (Run, Vec<String>) {
    let folder = tempfile::tempdir().unwrap();
    let mut options = RunOptions::new(registry(), move |tables| {
        Ok(tables.iter().map(|_| vec![Model::new(Arc::new(Hashing { jitter })); 1 + jitter as usize % 2]).collect())
    });
    options.out = Some(folder.path().into());
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_time().build().unwrap();
    let mut run = runtime.block_on(experiment.run(&options, |_| {})).unwrap();
    assert_eq!(Run::load(folder.path()).unwrap().rows, run.rows);
    run.rows.iter_mut().for_each(|row| row.seconds = 0.0);
    run.rows.sort_by_key(|row| (row.arm.clone(), row.problem.clone(), row.seed));
    let mut trees: Vec<_> =
        std::fs::read_to_string(folder.path().join("trees.jsonl")).unwrap().lines().map(str::to_owned).collect();
    trees.sort();
    (run, trees)
}

const EVERY_ALGORITHM: &str = r#"
    seeds = [0, 1]
    model = {}
    task = { limit = 2 }
    [[arm]]
    algorithm = ["greedy", "best_of_n", "self_consistency", "beam", "diverse_beam", "depth_first", "best_first", "rap", "mcts", "puct", "gumbel"]
    iterations = 6
    depth = 4
    parallel_leaves = 3
    tokens = 9000
    judge = {}
"#;

#[test]
fn results_do_not_depend_on_concurrency_threads_replicas_or_the_order_of_replies() {
    for task in [
        &["task.kind=pddl", "task.generate.count=2"][..],
        &["task.kind=game24", "arm.likelihood=contrast"],
        &["task.kind=prontoqa", "arm.reward.confidence=1"],
        &["task.kind=gsm8k", "arm.method=['whole', 'lines', 'subquestions']"],
    ] {
        let results = [(1, 1, 0), (64, 1, 3), (7, 4, 7)].map(|(concurrency, threads, jitter)| {
            let concurrency = format!("concurrency={concurrency}");
            let (run, trees) =
                run(&experiment(EVERY_ALGORITHM, &[task, &[&concurrency]].concat()).unwrap(), threads, jitter);
            assert!(run.rows.iter().all(|row| row.error.is_none() && row.tokens_distinct > 0), "{task:?}");
            (run.rows, trees, run.summary.map(|it| (it.arms, it.differences)))
        });
        for other in &results[1..] {
            results[0].0.iter().zip(&other.0).for_each(|(row, other)| assert_eq!(row, other, "{task:?}"));
            assert_eq!(results[0].2, other.2, "{task:?}");
            assert!(results[0] == *other, "{task:?}");
        }
    }
}

#[test]
fn a_right_candidate_is_reported_apart_from_the_answer_chosen() {
    let text = "model = {}\ntask = { kind = 'gsm8k' }\narm = [{ algorithm = 'best_of_n', iterations = 30 }]";
    let (run, _) = run(&experiment(text, &["arm.reward.likelihood=[1, -1]"]).unwrap(), 1, 0);
    // The model can say 28, 50 and 9, which answer the first, the second and the fourth question.
    let right: Vec<_> =
        run.rows.iter().filter(|row| row.candidates_right > 0).map(|row| row.problem.as_str()).collect();
    assert_eq!(right, ["1", "2", "4", "1", "2", "4"]);
    for (Row { solved, answer, candidates, .. }, gold) in run.rows.iter().zip(["28", "50", "42", "9"]) {
        assert_eq!((*solved, *candidates), (answer.as_deref() == Some(gold), 30));
    }
    // The likeliest answer and the least likely one cannot both be right.
    let arms = run.summary.unwrap().arms;
    assert!(arms[0].solved + arms[1].solved <= 3 && arms.iter().all(|arm| arm.right_among_candidates == 3));
}

#[test]
fn a_shared_budget_stops_every_arm_just_short_of_it() {
    let text = "tokens = 4000\nmodel = {}\ntask = { kind = 'gsm8k', limit = 3 }\n\
                arm = [{ algorithm = 'self_consistency' }, { method = 'lines', widening = 0.9, depth = 3, samples = 1 }]";
    for row in run(&experiment(text, &[]).unwrap(), 1, 0).0.rows {
        assert!(row.stop == "tokens" && (3600..=4000).contains(&row.tokens_distinct), "{row:?}");
    }
}

#[test]
fn lists_sweep_and_name_their_arms() {
    let text = "model = {}\ntask = { kind = 'game24' }\n[[arm]]\nalgorithm = ['rap', 'PUCT']\ndepth = [3]\n\
                reward = { goal = [1, 2.5] }\njudge = { labels = ['+', '-'] }\n[[arm]]\nname = 'wide'\nwidth = [2, 3]";
    let preview = experiment(text, &["arm.wide.algorithm=beam", "arm.wide.width=[4, 5]", "arm.wide.policy=uniform"])
        .unwrap()
        .preview(&registry())
        .unwrap();
    let names: Vec<_> = preview.arms.iter().map(|arm| arm.name.as_str()).collect();
    assert_eq!(
        names.join(" "),
        "rap[reward.goal=1] rap[reward.goal=2.5] puct[reward.goal=1] puct[reward.goal=2.5] wide[width=4] wide[width=5]"
    );
    assert_eq!((preview.arms[3].search.depth, preview.arms[5].search.width), (Some(3), 5));
    assert_eq!(preview.arms[3].task["reward"]["goal"], 2.5);
}

#[test]
fn each_algorithm_gets_only_the_keys_that_it_uses() {
    let text = "task = { kind = 'game24' }\n[[arm]]\nalgorithm = ['greedy', 'beam', 'mcts']\nwidth = [2, 3]\n\
                iterations = 7\npolicy = 'UNIFORM'\n[[arm]]\nalgorithm = 'rap'\npolicy = 'Uniform'";
    let overrides = ["arm.MCTS.depth=9", "arm.exploration=2"];
    let preview = experiment(text, &overrides).unwrap().preview(&registry()).unwrap();
    let arms = preview.arms.iter().map(|it| (&*it.name, it.search.iterations, it.search.depth, it.search.exploration));
    let expected = [
        ("greedy", 20, Some(20), 1.0),
        ("beam[width=2]", 7, Some(20), 1.0),
        ("beam[width=3]", 7, Some(20), 1.0),
        ("mcts", 7, Some(9), 2.0),
        ("rap", 20, Some(20), 2.0),
    ];
    assert_eq!(Vec::from_iter(arms), expected);
}

#[test]
fn the_search_keys_are_the_fields_of_the_settings() {
    let mut settings = branchwise_search::Settings::default();
    settings.value = Some("model".into());
    settings.generated_tokens = Some(1);
    settings.flops = Some(1.0);
    settings.agreement = Some(1.0);
    settings.spare_paths = Some(1);
    settings.spread = Some(true);
    settings.regrow = Some(0.5);
    settings.variety = Some(1.0);
    let fields = serde_json::json!(settings);
    assert_eq!(Vec::from_iter(fields.as_object().unwrap().keys()), *branchwise_search::SHARED_KEYS);
}

#[test]
fn mistakes_are_named_before_anything_runs() {
    for (assignments, expected) in [
        (&["arm.widht=2"][..], "unknown key `widht`: did you mean `width`?"),
        (&["arm.likelyhood=raw"], "did you mean `likelihood`?"),
        (&["arm.reward.self_eval=1"], "unknown key `reward.self_eval`: did you mean `self_evaluation`?"),
        (&["arm.reward.judge=1"], "reward.judge has a weight, but the arm has no `judge`"),
        (&["arm.judge.model=prm"], "uses the model `prm`, but there is no [models.prm]"),
        (&["arm.algorithm=best_of_n", "arm.likelihood=normalised"], "no siblings to compare"),
        (&["arm.depth=[]"], "depth: a sweep must make from 1 to 1000 arms"),
        (&["tokens=5", "arm.tokens=6"], "already gives all arms the same budget"),
        (&["arm.prune_below=1"], "`prune_below` has no effect on mcts"),
        (&["arm.algorithm=['rap', 'puct']", "arm.width=2"], "`width` has no effect on rap or puct"),
        (&["arm.algorithm=['rap', 'bean']", "arm.width=2"], "unknown value `bean`"),
        (&["arm.mcts.width=2"], "--set arm.mcts.width=2: `width` has no effect on mcts"),
        (&["arm.mtcs.depth=2"], "the arms are named mcts"),
        (&["arm.mcts[depth=2].iterations=2"], "a sweep is changed as a whole"),
        (&["arm.depth=[2, 2]"], "two arms are named `mcts[depth=2]`"),
        (&["models.Uniform.name=x"], "that name has a meaning of its own"),
        (&["task.template={question} {Answer}"], "would show the model the right answer"),
        (&["task.grader=number"], "the bundled sample:2: the grader finds no answer in `Paris`"),
        (&["task.prompts.policy=x.txt"], "unknown key `prompts.policy`"),
        (&["model="], "there is no [model]"),
    ] {
        let checked = experiment("model = {}\ntask = { kind = 'questions' }\narm = [{}]", assignments);
        let error = checked.and_then(|it| it.preview(&registry())).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn every_bundled_experiment_that_needs_no_python_encoder_or_data_is_valid() {
    let others = [
        "math",
        "math500",
        "math500-gpu",
        "apibench",
        "apibench-raft",
        "api-plan",
        "alfworld",
        "hotpotqa",
        "gsm8k-efficient",
        "alfworld-learn",
        "pddl-learn",
    ];
    for name in branchwise_experiment::bundled_experiments().into_iter().filter(|name| !others.contains(name)) {
        let preview = Experiment::read(Path::new(name), &[], &registry()).unwrap().preview(&registry()).unwrap();
        // A program to improve is one problem, whose seeds give the intervals.
        let has_units = if name == "packing" { preview.seeds.len() >= 3 } else { preview.problems.len() >= 8 };
        assert!(preview.arms.len() > 1 && has_units, "{name}");
    }
}
