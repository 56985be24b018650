//! Damaged experiment files, overrides, data sets and prompts are read or refused, and never cause a panic.

use std::path::Path;

use branchwise_experiment::Experiment;
use branchwise_tasks::registry;
use proptest::prelude::*;

/// A task's keys, and the bundled file of which `f` is a copy.
const TASKS: [(&str, &str); 8] = [
    ("kind = 'game24'\nproblems = 'f'", "game24/sample.csv"),
    ("kind = 'game24'\nprompts.policy = 'f'", "game24/policy.txt"),
    ("kind = 'gsm8k'\nproblems = 'f'", "gsm8k/sample.jsonl"),
    ("kind = 'questions'\nproblems = 'f'\ntemplate = 'Q: {question}'", "questions/sample.csv"),
    ("kind = 'prontoqa'\nproblems = 'f'", "prontoqa/sample.json"),
    ("kind = 'humaneval'\nproblems = 'f'", "humaneval/sample.jsonl"),
    ("kind = 'pddl'\ngenerate.count = 1\nphrasing = 'f'", "pddl/blocksworld.toml"),
    ("kind = 'pddl'\ngenerate.count = 1\nprompts.world_model = 'f'", "pddl/world_model.txt"),
];

fn texts(task: usize) -> [String; 3] {
    let (keys, file) = TASKS[task];
    let data = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../benchmarks/assets").join(file));
    let experiment = format!("seeds = [0, 1]\n[model]\n[task]\n{keys}\n[[arm]]\nname = 'a'\ndepth = [2, 3]\n");
    [data.unwrap(), experiment, "arm.a.iterations=[1, 2]".into()]
}

fn preview([data, experiment, assignment]: [String; 3]) -> branchwise_experiment::Result<usize> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("f"), data).unwrap();
    std::fs::write(folder.path().join("e.toml"), experiment).unwrap();
    Ok(Experiment::read(&folder.path().join("e.toml"), &[assignment], &registry())?.preview(&registry())?.arms.len())
}

#[test]
fn the_undamaged_files_are_read() {
    (0..TASKS.len()).for_each(|task| assert_eq!(preview(texts(task)).unwrap(), 4));
}

#[test]
fn deep_nesting_and_too_many_searches_are_refused() {
    let deep = "[".repeat(100_000);
    let [data, experiment, _] = texts(2);
    let crowded = experiment.replace("[0, 1]", &format!("{:?}", Vec::from_iter(0..2000)));
    for (texts, cause) in [
        ([deep.clone(), experiment.clone(), "task.limit=1".into()], "parsing a list"),
        ([data.clone(), format!("a = {deep}"), "task.limit=1".into()], "recurs"),
        ([data.clone(), experiment, format!("{}=1", ["a"; 100_000].join("."))], "nested"),
        ([data, crowded, format!("arm.iterations={:?}", Vec::from_iter(1..=500))], "the limit is 10000000"),
    ] {
        let error = preview(texts).unwrap_err().to_string();
        assert!(error.contains(cause), "{error:.300}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(0), ..Default::default() })]

    #[test]
    fn damage_is_read_or_refused(
        task in 0..TASKS.len(),
        edits in prop::collection::vec((any::<usize>(), 0..12usize, r#"[\[\]{}"',;:=.\n\r\\ a0é\u{feff}-]{0,3}"#), 1..4),
    ) {
        let mut texts = texts(task).map(|text| text.chars().collect::<Vec<_>>());
        for (at, length, new) in edits {
            let text = &mut texts[[0, 0, 0, 0, 0, 1, 2][at % 7]];
            let start = at / 7 % (text.len() + 1);
            text.splice(start..(start + length).min(text.len()), new.chars());
        }
        if let Err(error) = preview(texts.map(String::from_iter)) {
            prop_assert!(["e.toml", "--set"].iter().any(|place| error.to_string().contains(place)), "{}", error);
        }
    }
}
