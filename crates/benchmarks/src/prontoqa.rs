//! ProntoQA (Saparov and He 2023), searched as in RAP: an action picks a rule, and the world model
//! states what follows from it. The answer and the proof are graded apart.

use branchwise_task::Counts;
use std::collections::BTreeMap;
use std::path::Path;

use async_trait::async_trait;
use branchwise_input::{Record, at, without_comments};
use branchwise_lm::{Continuation, Model, Prompt};
use branchwise_search::{self as search, Action, Context, HookError, Step};
use serde::Deserialize;
use serde_json::Value;

use branchwise_task::rewards::{Offer, PolicyPrompts, Rewards, Scorer, Verdict, one_line};
use branchwise_task::template::Templates;
use branchwise_task::{
    Attempt, Benchmark, Error, Graded, MAIN_MODEL, Needs, Result, Searched, Table, Way, read_or_sample, task_keys,
};

const FINISH: &str = "Finish.";
const CLAIM_TOKENS: usize = 48;
const WEIGHTS: &[(&str, f64)] =
    &[("likelihood", 0.5), ("self_evaluation", 0.5), ("confidence", 0.0), ("dead_end", -50.0)];
const PROMPTS: &[(&str, &str)] = &[
    ("policy", include_str!("../assets/prontoqa/policy.txt")),
    ("self_evaluation", include_str!("../assets/prontoqa/self_evaluation.txt")),
];

/// The keys of `[task]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    problems: Option<String>,
    prompts: BTreeMap<String, String>,
}

/// An arm's own keys.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ArmKeys {
    world_model: Option<String>,
}

struct Example {
    /// The rules, and then the first claim.
    question: String,
    query: String,
    /// Claims and rules in turn.
    chain_of_thought: Vec<String>,
    answer: String,
}

pub(crate) struct ProntoQa {
    examples: Vec<(String, Example)>,
    templates: Templates,
}

impl ProntoQa {
    pub(crate) fn load(options: &Table, base: &Path) -> Result<Self> {
        let Options { problems, prompts } = task_keys(options)?;
        let (file, text) = read_or_sample(base, problems.as_deref(), include_str!("../assets/prontoqa/sample.json"))?;
        let entries: Table = serde_json::from_str(&without_comments(&text)).map_err(at(&file))?;
        let read = |(name, entry): (String, Value)| {
            let fail = |cause: &dyn std::fmt::Display| Error::Input(format!("{file}: {name}: {cause}"));
            let fields = |object: Option<&Value>| Some(Record::new(name.clone(), object?.as_object()?.clone()));
            let record = fields(Some(&entry)).and_then(|entry| fields(entry.value("test_example")));
            let record = record.ok_or_else(|| fail(&"there is no `test_example`"))?;
            let field = |key| record.get(key).map(str::to_owned).ok_or_else(|| fail(&format!("there is no `{key}`")));
            let chain_of_thought = field("chain_of_thought").map(|_| record.items("chain_of_thought"))?;
            let example = Example {
                question: field("question")?,
                query: field("query")?,
                chain_of_thought,
                answer: field("answer")?,
            };
            if !["true", "false"].contains(&example.answer.to_lowercase().as_str()) {
                return Err(fail(&format!("the answer must be True or False, not `{}`", example.answer)));
            } else if sentences(&example.question).count() < 2 {
                return Err(fail(&"the question needs at least a rule and a claim"));
            }
            Ok((name, example))
        };
        let examples = entries.into_iter().map(read).collect::<Result<_>>()?;
        Ok(Self { examples, templates: Templates::read(PROMPTS, &prompts, base)? })
    }
}

fn sentences(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive('.').map(str::trim).filter(|sentence| !sentence.is_empty())
}

pub(crate) struct Prover {
    rewards: Rewards,
    world_model: String,
}

#[async_trait]
impl Benchmark for ProntoQa {
    type Arm = Prover;
    type Problem<'a> = Proving<'a>;

    fn names(&self) -> Vec<String> {
        self.examples.iter().map(|example| example.0.clone()).collect()
    }

    fn identity(&self, index: usize) -> Option<String> {
        Some(format!("{} {}", self.examples[index].1.question, self.examples[index].1.query))
    }

    fn arm(&self, keys: &Table, _: &search::Settings) -> Result<(Prover, Needs)> {
        let (rewards, ArmKeys { world_model }) = Rewards::read(keys)?;
        let rewards = rewards.with_defaults(WEIGHTS, Verdict::Logprob)?;
        let world_model = world_model.unwrap_or(MAIN_MODEL.into());
        let mut needs = rewards.needs(serde_json::json!({"world_model": world_model}), [&*world_model]);
        needs.scoring_models.push(world_model.clone());
        needs.given.push("the problem's rules as listed actions".into());
        Ok((Prover { rewards, world_model }, needs))
    }

    async fn problem<'a>(&'a self, index: usize, arm: &'a Prover, attempt: &'a Attempt) -> Result<Self::Problem<'a>> {
        let Example { question, query, .. } = &self.examples[index].1;
        let scorer = arm.rewards.scorer(attempt)?;
        let world_model = attempt.model(&arm.world_model)?;
        Ok(Proving { question, query, templates: &self.templates, scorer, world_model })
    }

    async fn grade<'a>(&self, index: usize, _: &Self::Problem<'a>, path: Way<'_, Self::Problem<'a>>) -> Result<bool> {
        Ok(path.state().answer.is_some_and(|answer| answer.eq_ignore_ascii_case(&self.examples[index].1.answer)))
    }

    fn measure<'a>(&self, index: usize, path: Way<'_, Self::Problem<'a>>, is_right: bool) -> Result<Counts> {
        let proof_right = is_right && path.state().lines == self.examples[index].1.chain_of_thought;
        Ok(Counts::from([("proof_right".into(), proof_right.into())]))
    }

    fn conclude<'a>(
        &self,
        index: usize,
        _: &Self::Problem<'a>,
        _: &Searched<Self::Problem<'a>>,
        record: impl FnOnce() -> Graded,
    ) -> Result<Graded> {
        let mut graded = record();
        let example = &self.examples[index].1;
        graded.tree.statement = Some(format!("{} {}", example.question, example.query));
        Ok(graded)
    }

    fn difficulty(&self, count: usize) -> Option<(&'static str, Vec<f64>)> {
        let rules = self.examples.iter().take(count).map(|(_, example)| (example.chain_of_thought.len() / 2) as f64);
        Some(("rules in the proof", rules.collect()))
    }

    fn prompts(&self) -> Vec<(String, String)> {
        self.templates.files()
    }
}

#[derive(Clone)]
pub(crate) struct Proof {
    /// Claims and rules in turn, from the first claim to the last.
    lines: Vec<String>,
    answer: Option<&'static str>,
}

impl Proof {
    fn claim(&self) -> &str {
        self.lines.last().map_or("", String::as_str)
    }
}

pub(crate) struct Proving<'a> {
    question: &'a str,
    query: &'a str,
    templates: &'a Templates,
    scorer: Scorer<'a>,
    world_model: Model,
}

impl Proving<'_> {
    /// One transcript serves the policy and the world model, so they share its tokens. It ends where a rule is due.
    fn transcript(&self, proof: &Proof, query: &str) -> String {
        let lines =
            ["Claim", "Rule"].iter().cycle().zip(&proof.lines).map(|(label, line)| format!("{label}: {line}\n"));
        let proof = lines.collect::<String>() + "Rule:";
        self.templates.fill("policy", &[("rules", self.question), ("query", query), ("proof", &proof)])
    }
}

/// A proof as the policy is told of it.
struct SoFar<'a>(&'a Proving<'a>, &'a Proof);

impl PolicyPrompts<&str> for SoFar<'_> {
    fn before_action(&self, with_goal: bool) -> Prompt {
        self.0.transcript(self.1, if with_goal { self.0.query } else { "unknown" }).into()
    }

    fn continuation(&self, rule: &&str) -> Continuation {
        Continuation::Text(format!(" {rule}\n"))
    }

    fn before_verdict(&self, rule: &&str) -> String {
        self.0.templates.fill("self_evaluation", &[("query", self.0.query), ("claim", self.1.claim()), ("rule", rule)])
    }
}

impl<'a> search::Problem for Proving<'a> {
    type State = Proof;
    type Action = Offer<&'a str>;
    type Key = ();

    async fn initial(&self) -> Result<Proof, HookError> {
        Ok(Proof { lines: sentences(self.question).last().into_iter().map(str::to_owned).collect(), answer: None })
    }

    async fn actions(&self, proof: &Proof, context: Context) -> Result<Vec<Action<Self::Action>>, HookError> {
        let is_open = |rule: &&str| context.steps_left != Some(1) && !proof.lines.iter().any(|line| line == rule);
        let rules = sentences(self.question).filter(is_open).chain([FINISH]).collect();
        Ok(self.scorer.offers(rules, &SoFar(self, proof)).await?)
    }

    async fn step(&self, proof: &Proof, offer: &Self::Action, context: Context) -> Result<Step<Proof>, HookError> {
        let so_far = format!("{} {}\n", self.transcript(proof, self.query), offer.action);
        let mut next = proof.clone();
        let step = if offer.action == FINISH {
            let scores = self.world_model.score(so_far + "Answer:", [" True", " False"]).await?;
            let lead = scores[0].logprob - scores[1].logprob;
            next.answer = Some(if lead >= 0.0 { "True" } else { "False" });
            self.scorer.add(Step::new(next).terminal(true), "confidence", 1.0 / (1.0 + (-lead.abs()).exp()))
        } else {
            let read = |reply: &str| Some(reply.trim().to_owned()).filter(|claim| !claim.is_empty());
            match self
                .scorer
                .predict(&self.world_model, so_far + "Claim:", one_line(CLAIM_TOKENS), context, read)
                .await?
            {
                Some(claim) => {
                    next.lines.extend([offer.action.to_owned(), claim.value]);
                    self.scorer.add(Step::new(next), "confidence", claim.confidence)
                }
                None => self.scorer.add(Step::dead_end(), "dead_end", 1.0),
            }
        };
        let words = |next: &Proof| {
            let steps = next.lines[1..].chunks(2).map(|pair| pair.join(" ")).chain(next.answer.map(str::to_owned));
            (format!("{} {}", self.question, self.query), steps.collect())
        };
        self.scorer.complete(step, &offer.opinion, words).await
    }

    fn answer(&self, proof: &Proof) -> Option<String> {
        proof.answer.map(str::to_owned)
    }

    fn priors_break_ties(&self) -> bool {
        self.scorer.has_own_rewards()
    }

    fn show_state(&self, proof: &Proof) -> String {
        proof.answer.unwrap_or(proof.claim()).into()
    }

    fn show_action(&self, offer: &Self::Action) -> String {
        offer.action.into()
    }
}
