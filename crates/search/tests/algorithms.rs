//! What sets each algorithm apart, on trees that are written out in full.

use std::sync::Mutex;

use branchwise_search::{
    Action, Aggregate, Context, HookError, Outcome, Problem, Select, Settings, Status, Step, Stop, search,
};
use futures::executor::block_on;

/// Each node as (path, prior, reward, answer). A path's letters are its actions, and a node with an answer ends it.
struct Written(&'static [(&'static str, f64, f64, &'static str)]);

impl Written {
    fn node(&self, path: &str) -> (&'static str, f64, f64, &'static str) {
        *self.0.iter().find(|node| node.0 == path).unwrap()
    }
}

impl Problem for Written {
    type State = &'static str;
    type Action = &'static str;
    type Key = ();

    async fn initial(&self) -> Result<&'static str, HookError> {
        Ok("")
    }

    async fn actions(&self, path: &&'static str, _: Context) -> Result<Vec<Action<&'static str>>, HookError> {
        let children = self.0.iter().filter(|node| node.0[..node.0.len() - 1] == **path);
        Ok(children.map(|node| Action::new(node.0, node.1)).collect())
    }

    async fn step(&self, _: &&'static str, path: &&'static str, _: Context) -> Result<Step<&'static str>, HookError> {
        let (path, _, reward, answer) = self.node(path);
        Ok(Step::new(path).reward("reward", reward).terminal(!answer.is_empty()))
    }

    fn answer(&self, path: &&'static str) -> Option<String> {
        Some(self.node(path).3.into())
    }

    fn show_action(&self, path: &&'static str) -> String {
        path[path.len() - 1..].into()
    }
}

fn run<P: Problem>(
    problem: &P,
    algorithm: &str,
    seed: u64,
    adjust: impl FnOnce(&mut Settings),
) -> Outcome<P::State, P::Action> {
    let mut settings = Settings::named(algorithm).unwrap();
    adjust(&mut settings);
    block_on(search(problem, &settings, seed)).unwrap()
}

fn reached(outcome: &Outcome<&'static str, &'static str>) -> Vec<&'static str> {
    let mut states: Vec<_> =
        outcome.tree.states().skip(1).map(|(id, state)| (outcome.tree[id].iteration, *state)).collect();
    states.sort();
    states.into_iter().map(|(_, state)| state).collect()
}

/// `a` and its children look best, but the best end is under `b`.
#[rustfmt::skip]
const LURE: Written = Written(&[
    ("a", 0.0, 5.0, ""), ("b", -1.0, 2.0, ""), ("c", -2.0, 1.0, ""),
    ("aa", 0.0, 2.0, ""), ("ab", -1.0, 1.0, ""), ("ba", 0.0, 1.0, ""), ("ca", 0.0, 0.0, ""),
    ("aaa", 0.0, 0.5, "x"), ("aba", 0.0, 0.0, "x"), ("baa", 0.0, 9.0, "y"), ("caa", 0.0, 0.0, "z"),
]);

#[test]
fn beams_compete_and_diverse_beams_do_not() {
    let beam = run(&LURE, "beam", 0, |it| it.width = 2);
    assert_eq!(
        (reached(&beam), *beam.state(), beam.stop),
        (vec!["a", "b", "c", "aa", "ab", "ba", "aaa", "aba"], "aaa", Stop::Pruned)
    );
    let diverse = run(&LURE, "diverse_beam", 0, |it| it.width = 2);
    assert_eq!((reached(&diverse), *diverse.state()), (vec!["a", "b", "c", "aa", "ab", "ba", "aaa", "baa"], "baa"));
}

#[test]
fn depth_first_backtracks_in_order_and_prunes() {
    let all = run(&LURE, "depth_first", 0, |_| {});
    assert_eq!((reached(&all).join(" "), all.stop), ("a aa aaa ab aba b ba baa c ca caa".into(), Stop::Exhausted));
    let pruned = run(&LURE, "depth_first", 0, |it| it.prune_below = Some(1.5));
    assert_eq!((reached(&pruned).join(" "), pruned.stop), ("a aa aaa ab b ba c".into(), Stop::Pruned));
}

#[test]
fn variety_turns_best_first_from_an_action_that_it_has_often_taken_anywhere() {
    #[rustfmt::skip]
    const RUT: Written = Written(&[
        ("a", 0.0, 0.0, ""), ("b", -0.9, 0.0, ""), ("aa", 0.0, 0.0, ""), ("aaa", 0.0, 0.0, "x"), ("ba", -0.1, 0.0, "y"),
    ]);
    // The second `a` loses ln 2 = 0.69, and the third ln 3 = 1.10.
    for (variety, order) in [(None, "a aa aaa b ba"), (Some(1.0), "a aa b aaa ba"), (Some(2.0), "a b aa aaa ba")] {
        let outcome = run(&RUT, "best_first", 0, |settings| settings.variety = variety);
        assert_eq!(reached(&outcome).join(" "), order);
    }
}

#[test]
fn the_aggregate_and_the_discount_decide_which_path_is_best() {
    for (aggregate, discount, end, reward) in [
        (Aggregate::Sum, 1.0, "baa", 12.0),
        (Aggregate::Sum, 0.5, "aaa", 6.125),
        (Aggregate::Mean, 1.0, "baa", 4.0),
        (Aggregate::Product, 1.0, "baa", 18.0),
        (Aggregate::Min, 1.0, "baa", 1.0),
        (Aggregate::Last, 1.0, "baa", 9.0),
    ] {
        let outcome = run(&LURE, "mcts", 0, |settings| {
            settings.aggregate = Some(aggregate);
            settings.discount = discount;
        });
        assert_eq!((*outcome.state(), outcome.reward), (end, reward), "{aggregate:?}");
    }
}

#[test]
fn each_way_of_selecting_has_its_own_winner() {
    #[rustfmt::skip]
    let ballot = Written(&[
        ("a", 0.0, 7.0, "best"),
        ("b", 0.0, 0.1, ""), ("ba", 0.0, 0.1, "many"), ("bb", 0.0, 0.1, "many"), ("bc", 0.0, 0.1, "many"),
        ("c", 0.0, 5.0, ""), ("ca", 0.0, 0.1, "heavy"), ("cb", 0.0, 0.1, "heavy"),
        ("d", 0.0, 4.0, "apart"), ("e", 0.0, 4.0, "apart"),
    ]);
    for (select, answer) in [
        (Select::BestReward, "best"),
        (Select::Majority, "many"),
        (Select::MostVisits, "many"),
        (Select::WeightedVote, "heavy"),
        (Select::RapVote, "apart"),
    ] {
        let outcome = run(&ballot, "mcts", 0, |it| it.select = Some(select));
        assert_eq!((outcome.answer.as_deref(), outcome.candidates.len()), (Some(answer), 8), "{select:?}");
    }
}

#[test]
fn a_short_horizon_does_not_walk_into_a_bad_end() {
    let cliff = Written(&[("a", 0.0, -100.0, "fell"), ("b", 0.0, 0.0, ""), ("ba", 0.0, 1.0, "home")]);
    assert_eq!(*run(&cliff, "beam", 0, |it| it.lookahead = Some(1)).state(), "ba");
}

#[test]
fn a_beam_that_its_budget_cut_short_proves_nothing() {
    let outcome = run(&LURE, "beam", 0, |it| (it.depth, it.expansions) = (Some(2), Some(2)));
    assert_eq!(outcome.stop, Stop::Expansions);
}

/// Three answers with the probabilities 4/7, 2/7 and 1/7. The least likely has the most reward.
const BANDIT: Written = {
    use std::f64::consts::LN_2;
    Written(&[("a", 0.0, 0.0, "a"), ("b", -LN_2, 0.5, "b"), ("c", -2.0 * LN_2, 1.0, "c")])
};

fn assert_follows_the_priors(counts: [u32; 3]) {
    let total = f64::from(counts.iter().sum::<u32>());
    assert!(
        counts.iter().zip([4.0, 2.0, 1.0]).all(|(&count, it)| (f64::from(count) / total - it / 7.0).abs() < 0.03),
        "{counts:?}"
    );
}

#[test]
fn sampled_paths_follow_the_priors_whatever_the_wave() {
    let sample = |algorithm, leaves| {
        run(&BANDIT, algorithm, 0, |it| (it.iterations, it.temperature, it.parallel_leaves) = (2000, 1.0, leaves))
    };
    let (best, votes) = (sample("best_of_n", 1), sample("self_consistency", 7));
    assert_eq!((*best.state(), *votes.state()), ("c", "a"));
    let [first, second] = [&best, &votes].map(|it| Vec::from_iter(it.candidates.iter().map(|it| (&it.path, it.votes))));
    assert_eq!(first, second);
    assert_follows_the_priors([0, 1, 2].map(|index| votes.candidates[index].votes));
}

#[test]
fn puct_spreads_its_visits_by_the_priors_until_the_returns_differ() {
    let visits = |problem: &Written| {
        let outcome = run(problem, "puct", 0, |it| (it.iterations, it.skip_exhausted) = (700, Some(false)));
        [1, 2, 3].map(|id| outcome.tree[id].visits)
    };
    assert_follows_the_priors(visits(&Written(
        BANDIT.0.iter().map(|it| (it.0, it.1, 0.0, it.3)).collect::<Vec<_>>().leak(),
    )));
    assert!(visits(&BANDIT)[2] > 600);
}

#[test]
fn gumbel_samples_its_contenders_and_halves_them() {
    let mut first = [0; 3];
    for seed in 0..2000 {
        first[run(&BANDIT, "gumbel", seed, |it| (it.iterations, it.width) = (1, 1)).path[0] - 1] += 1;
    }
    assert_follows_the_priors(first);

    let flat = Written(&[("a", 0.0, 0.0, "a"), ("b", 0.0, 9.0, "b"), ("c", 0.0, 1.0, "c"), ("d", 0.0, 10.0, "d")]);
    let outcome = run(&flat, "gumbel", 1, |it| (it.iterations, it.skip_exhausted) = (16, Some(false)));
    assert_eq!([1, 2, 3, 4].map(|id| outcome.tree[id].visits), [2, 6, 2, 6]);
}

/// One step, to a number that is sampled anew each time and is its own reward.
struct OpenEnded;

impl Problem for OpenEnded {
    type State = u64;
    type Action = u64;
    type Key = ();

    async fn initial(&self) -> Result<u64, HookError> {
        Ok(0)
    }

    async fn actions(&self, _: &u64, context: Context) -> Result<Vec<Action<u64>>, HookError> {
        Ok((0..context.samples).map(|sample| Action::new((context.seed >> sample) % 1000, 0.0)).collect())
    }

    async fn step(&self, _: &u64, number: &u64, _: Context) -> Result<Step<u64>, HookError> {
        Ok(Step::new(*number).reward("number", *number as f64).terminal(true))
    }

    fn sampled_actions(&self) -> bool {
        true
    }
}

#[test]
fn sampled_actions_grow_as_each_algorithm_asks() {
    for (algorithm, widening, children) in
        [("greedy", None, 1), ("rap", None, 2), ("mcts", Some(0.5), 20), ("beam", None, 8), ("best_of_n", None, 101)]
    {
        let outcome = run(&OpenEnded, algorithm, 0, |it| (it.iterations, it.samples, it.widening) = (101, 2, widening));
        assert_eq!(outcome.tree[0].children.len(), children, "{algorithm:?}");
    }
    let mut settings = Settings::default();
    settings.widening = Some(0.5);
    assert!(block_on(search(&LURE, &settings, 0)).is_err());
}

/// A safe action pays 4. A bet pays 10 one time in four, and else nothing.
struct Gamble;

impl Problem for Gamble {
    type State = u64;
    type Action = &'static str;
    type Key = u64;

    async fn initial(&self) -> Result<u64, HookError> {
        Ok(1)
    }

    async fn actions(&self, _: &u64, _: Context) -> Result<Vec<Action<&'static str>>, HookError> {
        Ok(vec![Action::new("bet", 0.0), Action::new("safe", 0.0)])
    }

    async fn step(&self, _: &u64, action: &&'static str, context: Context) -> Result<Step<u64>, HookError> {
        let pay = if *action == "safe" { 4 } else { 10 * u64::from(context.seed.is_multiple_of(4)) };
        Ok(Step::new(pay).reward("pay", pay as f64).terminal(true))
    }

    fn key(&self, pay: &u64) -> Option<u64> {
        Some(*pay)
    }

    fn random_steps(&self) -> bool {
        true
    }
}

#[test]
fn random_steps_are_judged_by_their_mean_and_not_by_their_luck() {
    for algorithm in ["rap", "mcts", "puct", "gumbel"] {
        for seed in 0..10 {
            let outcome = run(&Gamble, algorithm, seed, |it| (it.iterations, it.exploration) = (1000, 6.0));
            assert_eq!(outcome.plan(), [&"safe"], "{algorithm:?}");
            assert_eq!(outcome.tree.nodes().iter().filter(|node| node.outcome_of == Some(1)).count(), 1);
        }
    }
}

/// A walk from 0 to 6. The real environment slips back by one at the first step from `slippery`.
struct Corridor {
    slippery: Mutex<Option<i32>>,
    predictions: Mutex<Vec<(i32, i32)>>,
}

fn arrive(place: i32) -> Result<Step<i32>, HookError> {
    Ok(Step::new(place).reward("place", place.into()).goal(place == 6))
}

impl Problem for Corridor {
    type State = i32;
    type Action = i32;
    type Key = i32;

    async fn initial(&self) -> Result<i32, HookError> {
        Ok(0)
    }

    async fn actions(&self, _: &i32, _: Context) -> Result<Vec<Action<i32>>, HookError> {
        Ok(vec![Action::new(-1, 0.0), Action::new(1, 0.0)])
    }

    async fn step(&self, place: &i32, stride: &i32, _: Context) -> Result<Step<i32>, HookError> {
        self.predictions.lock().unwrap().push((*place, *stride));
        arrive(place + stride)
    }

    async fn act(&self, place: &i32, stride: &i32, _: Context) -> Result<Step<i32>, HookError> {
        let slips = self.slippery.lock().unwrap().take_if(|at| at == place).is_some();
        arrive(if slips { place - 1 } else { place + stride })
    }

    fn key(&self, place: &i32) -> Option<i32> {
        Some(*place)
    }
}

#[test]
fn lookahead_keeps_what_held_and_plans_again_after_a_surprise() {
    for (slippery, places, asked) in [(None, &[1, 2, 3, 4, 5, 6][..], 1), (Some(3), &[1, 2, 3, 2, 3, 4, 5, 6], 2)] {
        let corridor = Corridor { slippery: Mutex::new(slippery), predictions: Mutex::default() };
        let outcome = run(&corridor, "mcts", 0, |it| it.lookahead = Some(3));
        let path: Vec<_> = outcome.path.iter().map(|&id| &outcome.tree[id]).collect();
        assert_eq!(outcome.path.iter().map(|&id| *outcome.tree.state(id).unwrap()).collect::<Vec<_>>(), places);
        assert_eq!((outcome.stop, path[path.len() - 1].status), (Stop::Goal, Status::Goal));
        assert_eq!(path.iter().filter(|node| node.outcome_of.is_some()).count(), asked - 1);
        assert_eq!(corridor.predictions.lock().unwrap().iter().filter(|it| **it == (4, 1)).count(), asked);
    }
}
