//! What a step's result makes of its node: a goal, an end, a duplicate, or a state to go on from.

use super::SearchTree;
use crate::nodes::Slot;
use crate::seed::Draw;
use crate::shared::Switches;
use crate::{Error, Node, NodeId, Select, Status, Step};

impl SearchTree<'_> {
    /// Stores a step's result in a node.
    pub(super) fn settle(&mut self, id: NodeId, step: Step<Slot>) -> Result<(), Error> {
        check_rewards(&step, self[id].depth)?;
        let ending = ending(&step);
        if step.candidate && step.state.is_some() {
            self.note_improvable(id)?;
        }
        let key = if self.needs_keys() { step.state.and_then(|state| self.hooks.key(state)) } else { None };
        let node = &mut self.nodes[id];
        node.state = step.state;
        node.key = key;
        node.rewards = step.rewards;
        node.iteration = Some(self.iterations);
        node.draws = 1;
        self.note_way(id);
        let status = ending.unwrap_or_else(|| self.classify(id));
        self.set_status(id, status);
        Ok(())
    }

    fn note_improvable(&mut self, id: NodeId) -> Result<(), Error> {
        if self.settings.lookahead.is_some() {
            let cause = "a lookahead takes its steps for real, so it cannot go back to the best candidate";
            return Err(Error::Settings(cause.into()));
        }
        self.nodes[id].is_improvable = true;
        self.has_improvable = true;
        self.switches.select = self.settings.select.unwrap_or(Select::BestReward);
        Ok(())
    }

    fn needs_keys(&self) -> bool {
        let compares_results = self.problem.random_steps || self.settings.lookahead.is_some();
        self.switches.merge || self.switches.drop_cycles || compares_results || self.may_repeat_actions()
    }

    /// The earlier result of a node's action that equals this one, if the problem's keys tell of any.
    pub(super) fn equal_result(&mut self, id: NodeId, step: &Step<Slot>) -> Option<NodeId> {
        let key = self.hooks.key(step.state?)?;
        self.results(id).find(|&result| {
            let node = &self[result];
            node.key == Some(key) && node.is_finished().then_some(node.status) == ending(step)
        })
    }

    /// Stores a further result of a node's action in a node of its own.
    pub(super) fn add_outcome(&mut self, id: NodeId, step: Step<Slot>) -> Result<NodeId, Error> {
        let first = &self[id];
        let seed = Draw::Outcome.at(first.seed, first.outcomes.len());
        let mut node = Node::untried(first.parent, first.depth, first.action, first.prior, seed);
        node.outcome_of = Some(id);
        let new = self.nodes.push(node);
        self.nodes[id].outcomes.push(new);
        self.settle(new, step).map(|()| new)
    }

    /// The status of a state that the problem did not end. One that is kept is noted as seen.
    pub(super) fn classify(&mut self, id: NodeId) -> Status {
        match self.find_twin(id) {
            Some(duplicate) => duplicate,
            None if self.horizon.is_some_and(|limit| self[id].depth >= limit) => Status::Depth,
            None => Status::Open,
        }
    }

    pub(super) fn set_status(&mut self, id: NodeId, status: Status) {
        self.goal_found |= status == Status::Goal;
        self.nodes[id].status = status;
        if !matches!(status, Status::Untried | Status::Open | Status::Expanded) {
            self.nodes.exhaust(id);
        }
    }

    /// Notes a node's state as seen, whatever was seen before.
    pub(super) fn note_seen(&mut self, id: NodeId) {
        if let Some(key) = self[id].key {
            self.seen.entry(key).or_default().push(id);
        }
    }

    /// Says that the algorithm has left a node out, so that another way to its state may be explored.
    pub fn leave_out(&mut self, id: NodeId) {
        if let Some(twins) = self.nodes[id].key.and_then(|key| self.seen.get_mut(&key)) {
            twins.retain(|&twin| twin != id);
        }
    }

    /// Works out the return of the way to a node, from its parent's.
    pub(super) fn note_way(&mut self, id: NodeId) {
        let above = if id == self.root { None } else { self[id].parent.and_then(|parent| self[parent].way) };
        self.nodes[id].way = Some(above.map_or(self.settings.no_return(), |way| way.then(self[id].reward())));
    }

    /// Links a node to an earlier one that makes it redundant. Or else it notes its state as seen, and merges into
    /// it the earlier nodes that it makes redundant, if nothing has grown from them yet.
    fn find_twin(&mut self, id: NodeId) -> Option<Status> {
        let Switches { merge, drop_cycles, .. } = self.switches;
        if !merge && !drop_cycles {
            return None;
        }
        let key = self[id].key?;
        let mut twins = self.seen.remove(&key).unwrap_or_default();
        let found = twins.iter().find_map(|&twin| {
            if self.ancestry(id).find(|&above| self[above].depth <= self[twin].depth) == Some(twin) {
                drop_cycles.then_some((twin, Status::Cycle))
            } else {
                (merge && self.is_as_good(twin, id)).then_some((twin, Status::Merged))
            }
        });
        self.nodes[id].same_as = found.map(|found| found.0);
        if found.is_none() {
            twins.retain(|&twin| {
                let gives_way = merge && self[twin].status == Status::Open && self.is_as_good(id, twin);
                if gives_way {
                    self.nodes[twin].same_as = Some(id);
                    self.set_status(twin, Status::Merged);
                }
                !gives_way
            });
            twins.push(id);
        }
        self.seen.insert(key, twins);
        found.map(|found| found.1)
    }

    /// Whether all that can follow `other` can also follow `one`, of the same state, with at least the same return.
    fn is_as_good(&self, one: NodeId, other: NodeId) -> bool {
        let one = &self[one];
        let other = &self[other];
        let has_as_much_room = one.depth <= other.depth || self.horizon.is_none();
        if self.problem.prefers_short_ways && one.depth != other.depth {
            return has_as_much_room;
        }
        let goes_on_as_well = one.way.zip(other.way).is_some_and(|(one, other)| one.goes_on_as_well_as(other));
        has_as_much_room && goes_on_as_well
    }
}

fn ending<S>(step: &Step<S>) -> Option<Status> {
    match step.state {
        None => Some(Status::DeadEnd),
        Some(_) if step.goal => Some(Status::Goal),
        Some(_) => step.terminal.then_some(Status::Terminal),
    }
}

pub(super) fn check_rewards<S>(step: &Step<S>, depth: usize) -> Result<(), Error> {
    step.rewards.iter().find(|part| !part.1.is_finite()).map_or(Ok(()), |(name, value)| {
        Err(Error::Number(format!("the reward `{name}` at depth {depth} is {value}; rewards must be finite")))
    })
}
