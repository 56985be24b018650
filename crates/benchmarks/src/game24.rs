//! Game of 24 (Yao et al. 2023): combine the numbers, two at a time, into 24. All arithmetic is exact.

use std::collections::BTreeMap;
use std::path::Path;

use async_trait::async_trait;
use branchwise_lm::{Continuation, Prompt};
use branchwise_search::{self as search, Action, Context, HookError, Settings, Step};
use serde::Deserialize;

use branchwise_task::rewards::{Offer, PolicyPrompts, Rewards, Scorer, Verdict};
use branchwise_task::template::Templates;
use branchwise_task::{
    Attempt, Benchmark, Error, Fix, Needs, Record, Result, Table, Way, read_or_sample, read_records, task_keys,
};

type Number = num_rational::Ratio<i128>;

const TARGET: Number = Number::new_raw(24, 1);
/// Within these limits no fraction overflows.
const MAX_NUMBERS: usize = 6;
const MAX_NUMBER: i128 = 999;

const WEIGHTS: &[(&str, f64)] = &[("likelihood", 0.5), ("self_evaluation", 0.5), ("goal", 50.0)];
/// Every example has a number above 13, so none is among the public puzzles.
const PROMPTS: &[(&str, &str)] = &[
    ("policy", include_str!("../assets/game24/policy.txt")),
    ("self_evaluation", include_str!("../assets/game24/self_evaluation.txt")),
];

/// The keys of `[task]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    problems: Option<String>,
    /// The first and the last rank to take.
    ranks: Option<[u64; 2]>,
    prompts: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoKeys {}

pub(crate) struct Game24 {
    puzzles: Vec<(u64, Vec<Number>)>,
    templates: Templates,
}

impl Game24 {
    pub(crate) fn load(options: &Table, base: &Path) -> Result<Self> {
        let Options { problems, ranks, prompts } = task_keys(options)?;
        let (file, text) = read_or_sample(base, problems.as_deref(), include_str!("../assets/game24/sample.csv"))?;
        let records = read_records(&file, &text, &["puzzles"])?;
        let mut puzzles: Vec<_> = records.iter().zip(1..).map(read_puzzle).collect::<Result<_>>()?;
        if let Some([first, last]) = ranks {
            puzzles.retain(|puzzle| (first..=last).contains(&puzzle.0));
            if puzzles.is_empty() {
                return Err(Error::Input(format!("{file}: no puzzle has a rank from {first} to {last}")));
            }
        }
        Ok(Self { puzzles, templates: Templates::read(PROMPTS, &prompts, base)? })
    }
}

fn read_puzzle((record, position): (&Record, u64)) -> Result<(u64, Vec<Number>)> {
    let rank = record
        .get("rank")
        .map_or(Ok(position), |rank| rank.trim_end_matches(".0").parse())
        .map_err(|_| record.error("a rank is a whole number"))?;
    let text = record.get("puzzles").unwrap_or_default();
    let words = text.split([' ', ',', '\n', '\t']).filter(|word| !word.is_empty());
    let number =
        |word: &str| word.parse().ok().filter(|number| (0..=MAX_NUMBER).contains(number)).map(Number::from_integer);
    match words.map(number).collect::<Option<Vec<_>>>() {
        Some(mut numbers) if (2..=MAX_NUMBERS).contains(&numbers.len()) => {
            numbers.sort();
            Ok((rank, numbers))
        }
        _ => {
            Err(record.error(format!("`{text}` is not 2 to {MAX_NUMBERS} whole numbers from 0 to {MAX_NUMBER}")).into())
        }
    }
}

#[async_trait]
impl Benchmark for Game24 {
    type Arm = Rewards;
    type Problem<'a> = Game<'a>;

    fn names(&self) -> Vec<String> {
        self.puzzles.iter().map(|puzzle| puzzle.0.to_string()).collect()
    }

    fn identity(&self, index: usize) -> Option<String> {
        Some(format!("{:?}", self.puzzles[index].1))
    }

    fn arm(&self, keys: &Table, settings: &Settings) -> Result<(Rewards, Needs)> {
        let (rewards, NoKeys {}) = Rewards::read(keys)?;
        let rewards = rewards.with_defaults(WEIGHTS, Verdict::Logprob)?;
        let mut needs = rewards.needs(serde_json::json!({}), None);
        needs.lacks_answers = true;
        needs.given = ["listed legal actions", "a goal test", "an exact simulator"].map(str::to_owned).into();
        needs.fixes.extend(Fix::of_search(settings, true, false));
        Ok((rewards, needs))
    }

    async fn problem<'a>(&'a self, index: usize, arm: &'a Rewards, attempt: &'a Attempt) -> Result<Self::Problem<'a>> {
        Ok(Game { start: &self.puzzles[index].1, templates: &self.templates, scorer: arm.scorer(attempt)? })
    }

    async fn grade<'a>(&self, _: usize, game: &Self::Problem<'a>, path: Way<'_, Self::Problem<'a>>) -> Result<bool> {
        let end = path.plan().iter().try_fold(game.start.to_vec(), |numbers, offer| offer.action.apply(&numbers));
        Ok(end.is_some_and(|numbers| numbers == [TARGET]))
    }

    fn difficulty(&self, count: usize) -> Option<(&'static str, Vec<f64>)> {
        Some(("the puzzle's rank", self.puzzles.iter().take(count).map(|puzzle| puzzle.0 as f64).collect()))
    }

    fn prompts(&self) -> Vec<(String, String)> {
        self.templates.files()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Move(Number, char, Number);

impl Move {
    fn result(self) -> Option<Number> {
        let Self(a, operator, b) = self;
        match operator {
            '+' => Some(a + b),
            '-' => Some(a - b),
            '*' => Some(a * b),
            _ => (*b.numer() != 0).then(|| a / b),
        }
    }

    /// The numbers left, in order. `None` if the move uses one that is not there.
    fn apply(self, numbers: &[Number]) -> Option<Vec<Number>> {
        let mut left = numbers.to_vec();
        for used in [self.0, self.2] {
            left.remove(left.iter().position(|&number| number == used)?);
        }
        left.push(self.result()?);
        left.sort();
        Some(left)
    }

    fn text(self) -> String {
        let operand = |number: Number| if number.is_integer() { number.to_string() } else { format!("({number})") };
        format!("{} {} {} = {}", operand(self.0), self.1, operand(self.2), self.result().unwrap_or_default())
    }
}

/// A difference is never negative, which loses no solution: every sign can be moved to the last operation.
fn moves(numbers: &[Number]) -> Vec<Move> {
    let mut moves = Vec::new();
    for (index, &small) in numbers.iter().enumerate() {
        for &large in &numbers[index + 1..] {
            let options = [
                (small, '+', large),
                (large, '-', small),
                (small, '*', large),
                (large, '/', small),
                (small, '/', large),
            ];
            for next in options.map(|(a, operator, b)| Move(a, operator, b)) {
                if next.result().is_some() && !moves.contains(&next) {
                    moves.push(next);
                }
            }
        }
    }
    moves
}

fn spell(numbers: &[Number]) -> String {
    numbers.iter().map(Number::to_string).collect::<Vec<_>>().join(" ")
}

pub(crate) struct Game<'a> {
    start: &'a [Number],
    templates: &'a Templates,
    scorer: Scorer<'a>,
}

/// The numbers as the policy is told of them.
struct Position<'a>(&'a Templates, &'a [Number]);

impl PolicyPrompts<Move> for Position<'_> {
    fn before_action(&self, with_goal: bool) -> Prompt {
        let target = if with_goal { TARGET.to_string() } else { "any".into() };
        self.0.fill("policy", &[("numbers", &spell(self.1)), ("target", &target)]).into()
    }

    fn continuation(&self, action: &Move) -> Continuation {
        Continuation::Text(format!(" {}\n", action.text()))
    }

    fn before_verdict(&self, action: &Move) -> String {
        self.0.fill("self_evaluation", &[("numbers", &spell(&action.apply(self.1).unwrap_or_default()))])
    }
}

impl search::Problem for Game<'_> {
    type State = Vec<Number>;
    type Action = Offer<Move>;
    type Key = Vec<Number>;

    async fn initial(&self) -> Result<Self::State, HookError> {
        Ok(self.start.to_vec())
    }

    async fn actions(&self, numbers: &Self::State, _: Context) -> Result<Vec<Action<Self::Action>>, HookError> {
        Ok(self.scorer.offers(moves(numbers), &Position(self.templates, numbers)).await?)
    }

    async fn step(
        &self,
        numbers: &Self::State,
        offer: &Self::Action,
        _: Context,
    ) -> Result<Step<Self::State>, HookError> {
        let left = offer.action.apply(numbers).ok_or("a move used a number that is not there")?;
        let ends = left.len() == 1;
        let won = left == [TARGET];
        let step = self.scorer.add(Step::new(left).terminal(ends).goal(won), "goal", f64::from(won));
        let words = |_: &_| (format!("Make {TARGET} from {}.", spell(numbers)), vec![offer.action.text()]);
        self.scorer.complete(step, &offer.opinion, words).await
    }

    fn key(&self, numbers: &Self::State) -> Option<Self::Key> {
        Some(numbers.clone())
    }

    fn priors_break_ties(&self) -> bool {
        self.scorer.has_own_rewards()
    }

    fn show_state(&self, numbers: &Self::State) -> String {
        spell(numbers)
    }

    fn show_action(&self, offer: &Self::Action) -> String {
        offer.action.text()
    }
}
