//! Local facts, and plans in hindsight.

use branchwise_pddl::{Domain, GroundAction, LocalFacts, Problem, State};
use proptest::prelude::*;

const BLOCKS: &str = include_str!("../../benchmarks/assets/pddl/blocksworld.pddl");

/// Each tower from its top down.
fn blocks(objects: &str, towers: &[&str], goal: &str) -> Problem {
    let mut facts = String::from("(handempty)");
    for tower in towers {
        let names: Vec<_> = tower.split(' ').collect();
        facts += &format!("(clear {}) (ontable {})", names[0], names[names.len() - 1]);
        facts.extend(names.windows(2).map(|pair| format!("(on {} {})", pair[0], pair[1])));
    }
    let text = format!("(define (problem p) (:objects {objects}) (:init {facts}) (:goal (and {goal})))");
    Problem::parse(&Domain::parse("blocks", BLOCKS).unwrap(), "p", &text).unwrap()
}

fn described(problem: &Problem, state: &State, wanted: &str) -> String {
    let action = problem.applicable(state).into_iter().find(|action| problem.action_text(action) == wanted).unwrap();
    LocalFacts::new(problem, state).describe(&action)
}

fn walk(problem: &Problem, choices: &[usize]) -> (Vec<GroundAction>, State) {
    let mut state = problem.initial().clone();
    let mut path = Vec::new();
    for choice in choices {
        let mut actions = problem.applicable(&state);
        let action = actions.swap_remove(choice % actions.len());
        state = problem.apply(&state, &action);
        path.push(action);
    }
    (path, state)
}

#[test]
fn an_action_is_told_by_its_arguments_and_their_unfinished_neighbours() {
    let problem = blocks("a b c d", &["a b c", "d"], "(on a b) (on d c)");
    let expected = "unstack x y\ndone on x y\nx (clear on1!)\ny (on1! on2)\non y (on2 ontable todo on2)";
    assert_eq!(described(&problem, problem.initial(), "(unstack a b)"), expected);
    let expected = "pickup x\nx (clear ontable todo on1)\ntodo on x (on2 ontable todo on2)";
    assert_eq!(described(&problem, problem.initial(), "(pick-up d)"), expected);
}

#[test]
fn a_fault_at_the_foot_of_a_tower_shows_at_its_top_however_high_that_is() {
    let of_height = |height: usize, more_goal: &str| {
        let names: Vec<_> = (0..height).map(|level| format!("b{level}")).collect();
        let goal: String = names.windows(2).map(|pair| format!("(on {} {})", pair[0], pair[1])).collect();
        let tower = names.join(" ") + " foot";
        let problem = blocks(&format!("{tower} other"), &[&tower, "other"], &(goal + more_goal));
        described(&problem, problem.initial(), "(unstack b0 b1)")
    };
    assert_eq!(of_height(3, "(on foot other)"), of_height(300, "(on foot other)"));
    assert!(of_height(300, "(on foot other)").contains("x (clear on1!)"));
    assert!(of_height(300, "").contains("x (clear on1)"));
}

#[test]
fn negated_facts_and_alternatives_of_the_goal_are_shown() {
    let problem = blocks("a b c", &["a b", "c"], "(not (on a b)) (or (holding a) (holding c))");
    let text = described(&problem, problem.initial(), "(unstack a b)");
    assert!(text.contains("\ntodo not on x y\nx (clear on1! todo holding not on1)"), "{text}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(0), cases: 64, ..Default::default() })]

    #[test]
    fn local_facts_owe_nothing_to_names_or_their_order(choices in prop::collection::vec(0..12usize, 0..12)) {
        let problem = blocks("a b c d e", &["a b c", "d e"], "(on c a) (on a e) (on b d) (ontable d)");
        let renamed = blocks("ee cc aa dd bb", &["dd ee", "aa bb cc"], "(ontable dd) (on bb dd) (on aa ee) (on cc aa)");
        let twin_of = |action: &GroundAction, state: &State| {
            let doubled: Vec<_> = problem.arguments(action).iter().map(|name| name.repeat(2)).collect();
            let is_twin = |other: &GroundAction| other.schema() == action.schema() && renamed.arguments(other) == doubled;
            renamed.applicable(state).into_iter().find(is_twin).unwrap()
        };
        let (path, state) = walk(&problem, &choices);
        let twin_state = path.iter().fold(renamed.initial().clone(), |now, action| renamed.apply(&now, &twin_of(action, &now)));
        for action in problem.applicable(&state) {
            let twin = LocalFacts::new(&renamed, &twin_state).describe(&twin_of(&action, &twin_state));
            prop_assert_eq!(LocalFacts::new(&problem, &state).describe(&action), twin);
        }
    }

    #[test]
    fn any_path_solves_what_it_reached_and_is_shortened_to_the_best_in_reach(choices in prop::collection::vec(0..12usize, 0..24)) {
        let asked = blocks("a b c d", &["a b c", "d"], "(on c a) (on b d) (ontable a) (clear b)");
        let (path, end) = walk(&asked, &choices);
        let problem = asked.with_goal_met_in(&end);
        prop_assert_eq!(problem.goal_texts(None, &|_| String::new()).len() as f64, 4.0 * asked.goal_share(&end));

        let steps_from = |state: &State| problem.starting_at(state.clone()).shortest_plan(usize::MAX).unwrap().len();
        let best = problem.shortened(&path, usize::MAX).unwrap();
        prop_assert_eq!(best.len(), steps_from(problem.initial()));
        for (state, decision) in problem.states_along(best.iter().map(|step| &step.action)).iter().zip(&best) {
            let is_nearer = |action: &GroundAction| steps_from(&problem.apply(state, action)) < steps_from(state);
            prop_assert_eq!(&Vec::from_iter(problem.applicable(state).iter().map(is_nearer)), &decision.are_good);
        }

        let near = problem.shortened(&path, 0).unwrap();
        prop_assert!(near.len() <= path.len());
        prop_assert!(problem.validate(&Vec::from_iter(near.iter().map(|step| problem.plan_step(&step.action)))).is_ok());
    }
}
