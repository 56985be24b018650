//! A shorter plan among the states near a known one, by a breadth-first search from all of its states at once.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::{GroundAction, Problem, State};

/// A step of a plan.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Decision {
    /// The first of the good actions.
    pub action: GroundAction,
    /// For each action that applies, whether it is on a shortest known way to the goal.
    pub are_good: Vec<bool>,
}

/// States by their numbers, of which the initial one has 0.
#[derive(Default)]
struct Graph {
    states: Vec<State>,
    numbers: FxHashMap<State, usize>,
    /// For as many states as were expanded, where each action leads.
    successors: Vec<Vec<usize>>,
}

impl Graph {
    fn number(&mut self, state: State) -> usize {
        *self.numbers.entry(state).or_insert_with_key(|new| {
            self.states.push(new.clone());
            self.states.len() - 1
        })
    }

    /// The fewest steps from each state to a goal.
    fn distances(&self, problem: &Problem) -> Vec<usize> {
        let mut predecessors = vec![Vec::new(); self.states.len()];
        for (from, successors) in self.successors.iter().enumerate() {
            successors.iter().for_each(|&to| predecessors[to].push(from));
        }
        let mut distances: Vec<_> =
            self.states.iter().map(|state| if problem.is_goal(state) { 0 } else { usize::MAX }).collect();
        let mut waiting: VecDeque<_> = (0..distances.len()).filter(|&state| distances[state] == 0).collect();
        while let Some(state) = waiting.pop_front() {
            for &before in &predecessors[state] {
                if distances[before] == usize::MAX {
                    distances[before] = distances[state] + 1;
                    waiting.push_back(before);
                }
            }
        }
        distances
    }
}

impl Problem {
    /// The initial state, and that after each action.
    pub fn states_along<'a>(&self, actions: impl IntoIterator<Item = &'a GroundAction>) -> Vec<State> {
        let mut states = vec![self.initial.clone()];
        for action in actions {
            states.push(self.apply(&states[states.len() - 1], action));
        }
        states
    }

    /// The shortest plan through the `max_states` states that are nearest to a plan's, and so on while that helps.
    /// `None` if no goal is among them.
    pub fn shortened(&self, plan: &[GroundAction], max_states: usize) -> Option<Vec<Decision>> {
        let mut states = self.states_along(plan);
        loop {
            let decisions = self.shortest_near(&states, max_states)?;
            if decisions.len() + 1 >= states.len() {
                return Some(decisions);
            }
            states = self.states_along(decisions.iter().map(|decision| &decision.action));
        }
    }

    fn shortest_near(&self, states: &[State], max_states: usize) -> Option<Vec<Decision>> {
        let mut graph = Graph::default();
        for state in states {
            graph.number(state.clone());
        }
        while let Some(state) = graph.states.get(graph.successors.len()).cloned()
            && (graph.successors.len() < states.len() || graph.states.len() < max_states)
        {
            let actions = self.applicable(&state);
            let successors = actions.iter().map(|action| graph.number(self.apply(&state, action))).collect();
            graph.successors.push(successors);
        }

        let distances = graph.distances(self);
        let mut decisions = Vec::new();
        let mut state = 0;
        while distances[state] > 0 {
            let successors = &graph.successors[state];
            let are_good: Vec<_> = successors.iter().map(|&next| distances[next] < distances[state]).collect();
            let taken = are_good.iter().position(|&is_good| is_good)?;
            decisions.push(Decision { action: self.applicable(&graph.states[state]).swap_remove(taken), are_good });
            state = successors[taken];
        }
        Some(decisions)
    }
}
