//! The bundled Blocksworld domain, and a seeded generator of its problems.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use branchwise_pddl::{Domain, Problem, Signature};
use rand::seq::{IteratorRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::Deserialize;

use branchwise_task::{Error, Result};

/// Breadth-first search finds the optimal length, and beyond this it takes too long.
const MAX_BLOCKS: usize = 7;
/// A block is named by a letter.
const MAX_BLOCKS_OF_ANY_LENGTH: usize = 26;
/// The draws in a row that may give nothing new.
const PATIENCE: usize = 3000;

pub(super) fn domain() -> Result<Arc<Domain>> {
    Domain::parse("the bundled Blocksworld", include_str!("../../assets/pddl/blocksworld.pddl")).map_err(Error::input)
}

/// Whether a domain has the usual names of the four-action Blocksworld.
pub(super) fn is_blocksworld(other: &Domain) -> bool {
    let names = |domain: &Domain| -> BTreeSet<_> {
        domain
            .predicates()
            .iter()
            .chain(domain.actions())
            .map(|signature: &Signature| (signature.name.clone(), signature.arity()))
            .collect()
    };
    domain().is_ok_and(|ours| names(&ours) == names(other))
}

/// The keys of `[task.generate]`.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Generate {
    count: usize,
    steps: Steps,
    blocks: Counts,
    /// The share of goals that also say which blocks are on the table, and which are clear.
    whole_goals: f64,
    seed: u64,
    /// Folders, globs or files of problems that must not be generated under any names.
    pub(super) exclude: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a whole number, or a list of them")]
enum Counts {
    One(usize),
    Several(Vec<usize>),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a whole number, a list of them, or \"any\"")]
enum Steps {
    Exactly(Counts),
    Any(Any),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Any {
    Any,
}

#[derive(Clone, Copy)]
struct Size {
    /// The optimal length, unless any will do.
    steps: Option<usize>,
    blocks: usize,
}

impl Counts {
    fn in_words(&self) -> String {
        self.all().iter().map(usize::to_string).collect::<Vec<_>>().join(" or ")
    }

    fn all(&self) -> &[usize] {
        match self {
            Self::One(count) => std::slice::from_ref(count),
            Self::Several(counts) => counts,
        }
    }
}

impl Default for Generate {
    fn default() -> Self {
        let steps = Steps::Exactly(Counts::One(4));
        Self { count: 10, steps, blocks: Counts::One(4), whole_goals: 0.0, seed: 0, exclude: None }
    }
}

impl Generate {
    /// The sizes take turns, and one that has no more problems drops out. `excluded` are the problems of `exclude`.
    pub(super) fn problems(
        &self,
        domain: &Arc<Domain>,
        excluded: &[(String, Problem)],
    ) -> Result<Vec<(String, Problem)>> {
        let fault = |cause: String| Error::of_key("generate", cause);
        if !is_blocksworld(domain) {
            return Err(fault("only Blocksworld problems can be generated; give `problems` for this domain".into()));
        }
        if !(0.0..=1.0).contains(&self.whole_goals) {
            return Err(fault("whole_goals must be from 0 to 1".into()));
        }
        let mut sizes = VecDeque::from(self.sizes().map_err(fault)?);
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        let mut shapes: BTreeSet<_> = excluded.iter().map(|(_, problem)| problem.shape()).collect();
        let mut problems = Vec::new();
        let mut texts = BTreeSet::new();
        while problems.len() < self.count {
            let Some(Size { steps, blocks }) = sizes.pop_front() else {
                let found = problems.len();
                let length = match &self.steps {
                    Steps::Exactly(steps) => format!(" of {} steps", steps.in_words()),
                    Steps::Any(_) => String::new(),
                };
                return Err(fault(format!(
                    "found only {found} problems{length} with {} blocks",
                    self.blocks.in_words()
                )));
            };
            let names: Vec<char> = ('a'..).take(blocks).collect();
            for _ in 0..PATIENCE {
                let is_whole = self.whole_goals > 0.0 && rng.random_bool(self.whole_goals);
                let text = random_text(domain, &names, is_whole, &mut rng);
                let problem = Problem::parse(domain, "a generated problem", &text).map_err(Error::input)?;
                let is_new = texts.insert((steps, text)) && !shapes.contains(&problem.shape());
                if is_new && steps.map_or(!problem.is_goal(problem.initial()), |steps| problem.takes(steps)) {
                    shapes.extend(self.exclude.is_some().then(|| problem.shape()));
                    let stem = steps.map_or(format!("{blocks}-blocks"), |steps| format!("blocks-{steps}"));
                    problems.push((format!("{stem}-{}", problems.len() + 1), problem));
                    sizes.push_back(Size { steps, blocks });
                    break;
                }
            }
        }
        Ok(problems)
    }

    /// The pairs of steps and blocks that are possible.
    fn sizes(&self) -> Result<Vec<Size>, String> {
        let blocks = self.blocks.all();
        let Steps::Exactly(steps) = &self.steps else {
            if blocks.is_empty() || blocks.iter().any(|count| !(2..=MAX_BLOCKS_OF_ANY_LENGTH).contains(count)) {
                return Err(format!("blocks must be from 2 to {MAX_BLOCKS_OF_ANY_LENGTH}"));
            }
            return Ok(blocks.iter().map(|&blocks| Size { steps: None, blocks }).collect());
        };
        let steps = steps.all();
        let most_steps = |blocks: usize| 4 * (blocks - 1);
        let all_fit = blocks.iter().all(|count| (2..=MAX_BLOCKS).contains(count));
        let (Some(&most), true) = (blocks.iter().max(), all_fit) else {
            return Err(format!("blocks must be from 2 to {MAX_BLOCKS}, unless steps is \"any\""));
        };
        if steps.is_empty() || steps.iter().any(|&steps| steps == 0 || steps % 2 == 1 || steps > most_steps(most)) {
            return Err(format!("steps must be an even number from 2 to {} with {most} blocks", most_steps(most)));
        }
        let pairs = steps.iter().flat_map(|&steps| blocks.iter().map(move |&blocks| (steps, blocks)));
        let possible = pairs.filter(|&(steps, blocks)| steps <= most_steps(blocks));
        Ok(possible.map(|(steps, blocks)| Size { steps: Some(steps), blocks }).collect())
    }
}

/// A problem of any length, for examples.
pub(super) fn random_problem(domain: &Arc<Domain>, seed: u64) -> Option<Problem> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let names = ('a'..='l').choose_multiple(&mut rng, 4);
    Problem::parse(domain, "an example", &random_text(domain, &names, false, &mut rng)).ok()
}

fn random_text(domain: &Domain, names: &[char], has_whole_goal: bool, rng: &mut ChaCha8Rng) -> String {
    let mut initial = facts_of(&random_towers(names, rng), true);
    initial.insert("(handempty)".into());
    let goal = facts_of(&random_towers(names, rng), has_whole_goal);
    let kind = domain.predicates().iter().find_map(|predicate| domain.parameter_type(predicate, 0)).unwrap_or("object");
    let objects: String = names.iter().flat_map(|&name| [name, ' ']).collect();
    let initial = String::from_iter(initial);
    let goal = String::from_iter(goal);
    format!("(define (problem blocks) (:objects {objects}- {kind}) (:init {initial}) (:goal (and {goal})))")
}

/// Each tower from its top down.
fn random_towers(names: &[char], rng: &mut ChaCha8Rng) -> Vec<Vec<char>> {
    let mut names = names.to_vec();
    names.shuffle(rng);
    names.chunk_by(|_, _| rng.random_bool(0.6)).map(<[char]>::to_vec).collect()
}

fn facts_of(towers: &[Vec<char>], with_ends: bool) -> BTreeSet<String> {
    let mut facts = BTreeSet::new();
    for tower in towers {
        facts.extend(tower.windows(2).map(|pair| format!("(on {} {})", pair[0], pair[1])));
        if with_ends {
            facts.extend([format!("(clear {})", tower[0]), format!("(ontable {})", tower[tower.len() - 1])]);
        }
    }
    facts
}
