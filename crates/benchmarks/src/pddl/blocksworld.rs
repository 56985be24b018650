//! The bundled Blocksworld domain, and a seeded generator of problems of a given optimal length.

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
    steps: Counts,
    blocks: Counts,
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

impl Counts {
    fn all(&self) -> &[usize] {
        match self {
            Self::One(count) => std::slice::from_ref(count),
            Self::Several(counts) => counts,
        }
    }
}

impl Default for Generate {
    fn default() -> Self {
        Self { count: 10, steps: Counts::One(4), blocks: Counts::One(4), seed: 0, exclude: None }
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
        let mut sizes = VecDeque::from(self.sizes().map_err(fault)?);
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        let mut shapes: BTreeSet<_> = excluded.iter().map(|(_, problem)| problem.shape()).collect();
        let mut problems = Vec::new();
        let mut texts = BTreeSet::new();
        while problems.len() < self.count {
            let Some((steps, blocks)) = sizes.pop_front() else {
                let list = |counts: &Counts| counts.all().iter().map(usize::to_string).collect::<Vec<_>>().join(" or ");
                let found = problems.len();
                let steps = list(&self.steps);
                let blocks = list(&self.blocks);
                return Err(fault(format!("found only {found} problems of {steps} steps with {blocks} blocks")));
            };
            let names: Vec<char> = ('a'..).take(blocks).collect();
            for _ in 0..PATIENCE {
                let text = random_text(domain, &names, &mut rng);
                let problem = Problem::parse(domain, "a generated problem", &text).map_err(Error::input)?;
                let is_new = texts.insert((steps, text)) && !shapes.contains(&problem.shape());
                if is_new && problem.takes(steps) {
                    shapes.extend(self.exclude.is_some().then(|| problem.shape()));
                    problems.push((format!("blocks-{steps}-{}", problems.len() + 1), problem));
                    sizes.push_back((steps, blocks));
                    break;
                }
            }
        }
        Ok(problems)
    }

    /// The pairs of steps and blocks that are possible.
    fn sizes(&self) -> Result<Vec<(usize, usize)>, String> {
        let steps = self.steps.all();
        let blocks = self.blocks.all();
        let most_steps = |blocks: usize| 4 * (blocks - 1);
        let all_fit = blocks.iter().all(|count| (2..=MAX_BLOCKS).contains(count));
        let (Some(&most), true) = (blocks.iter().max(), all_fit) else {
            return Err(format!("blocks must be from 2 to {MAX_BLOCKS}"));
        };
        if steps.is_empty() || steps.iter().any(|&steps| steps == 0 || steps % 2 == 1 || steps > most_steps(most)) {
            return Err(format!("steps must be an even number from 2 to {} with {most} blocks", most_steps(most)));
        }
        let pairs = steps.iter().flat_map(|&steps| blocks.iter().map(move |&blocks| (steps, blocks)));
        Ok(pairs.filter(|&(steps, blocks)| steps <= most_steps(blocks)).collect())
    }
}

/// A problem of any length, for examples.
pub(super) fn random_problem(domain: &Arc<Domain>, seed: u64) -> Option<Problem> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let names = ('a'..='l').choose_multiple(&mut rng, 4);
    Problem::parse(domain, "an example", &random_text(domain, &names, &mut rng)).ok()
}

fn random_text(domain: &Domain, names: &[char], rng: &mut ChaCha8Rng) -> String {
    let mut initial = BTreeSet::from(["(handempty)".to_owned()]);
    for tower in random_towers(names, rng) {
        initial.extend([format!("(clear {})", tower[0]), format!("(ontable {})", tower[tower.len() - 1])]);
        initial.extend(stacked(&tower));
    }
    let goal: BTreeSet<_> = random_towers(names, rng).iter().flat_map(|tower| stacked(tower)).collect();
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

fn stacked(tower: &[char]) -> impl Iterator<Item = String> {
    tower.windows(2).map(|pair| format!("(on {} {})", pair[0], pair[1]))
}
