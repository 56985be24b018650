//! A program's text, and the edits that can be made to it.

use std::collections::HashMap;

const START: &str = "EVOLVE-BLOCK-START";
const END: &str = "EVOLVE-BLOCK-END";
const SEARCH: &str = "<<<<<<< SEARCH";
const DIVIDER: &str = "=======";
const REPLACE: &str = ">>>>>>> REPLACE";

/// The most lines that one edit may take out. A long program allows fewer, so that its pattern stays small.
const LONGEST_RUN: usize = 40;
const SHORTEST_LIMIT: usize = 4;
const PATTERN_LINES: usize = 2000;
/// Any line that does not start as a mark or a fence does, after which a model would lose its place.
const NEW_LINE: &str = r"[<=>`]{0,2}([^<=>`\n][^\n]*)?\n";

#[derive(Debug, Clone, PartialEq)]
struct Line {
    text: String,
    may_change: bool,
}

/// What may change is settled by the seed. A marker that an edit writes is only a comment.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Program(Vec<Line>);

impl Program {
    /// Without OpenEvolve's markers all of a seed may change. An error has the number of its line.
    pub(super) fn new(seed: &str) -> Result<Self, (usize, String)> {
        let has_markers = seed.contains(START);
        let mut opened_at = None;
        let mut lines = Vec::new();
        for (text, number) in seed.lines().zip(1..) {
            let may_change = match (text.contains(START), text.contains(END), opened_at) {
                (true, _, Some(_)) => return Err((number, format!("the block before this one has no {END}"))),
                (false, true, None) => return Err((number, format!("there is no {START} before this line"))),
                (false, false, _) => opened_at.is_some() || !has_markers,
                (starts, ..) => {
                    opened_at = starts.then_some(number);
                    false
                }
            };
            lines.push(Line { text: text.into(), may_change });
        }
        if let Some(number) = opened_at {
            return Err((number, format!("this block has no {END}")));
        }
        let program = Self(lines);
        if program.starts().next().is_none() {
            return Err((1, "no line may change, so there is nothing to edit".into()));
        }
        Ok(program)
    }

    pub(super) fn text(&self) -> String {
        self.0.iter().flat_map(|line| [&*line.text, "\n"]).collect()
    }

    pub(super) fn has_fixed_lines(&self) -> bool {
        self.0.iter().any(|line| !line.may_change)
    }

    /// The lines at which an edit may start.
    fn starts(&self) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(|&at| self.0[at].may_change && !self.0[at].text.trim().is_empty())
    }

    /// The lines from one on, as far as they may change.
    fn run_from(&self, start: usize) -> impl Iterator<Item = &str> {
        self.0[start..].iter().take_while(|line| line.may_change).map(|line| &*line.text)
    }

    /// A regular expression for one edit, each of whose matches applies. `None` if no line is left to change.
    ///
    /// It asks for as many lines as tell one place from the others that start alike.
    pub(super) fn edit_pattern(&self) -> Option<String> {
        let limit = PATTERN_LINES.checked_div(self.starts().count())?.clamp(SHORTEST_LIMIT, LONGEST_RUN);
        let runs: Vec<Vec<_>> = self.starts().map(|start| self.run_from(start).take(limit).collect()).collect();
        let mut places = HashMap::<&[&str], usize>::new();
        for run in &runs {
            (1..=run.len()).for_each(|length| *places.entry(&run[..length]).or_default() += 1);
        }
        let spelt = |line: &&str| regex::escape(line) + r"\n";
        let pattern = |run: &Vec<&str>| {
            let needed = (1..run.len()).find(|&length| places[&run[..length]] == 1).unwrap_or(run.len());
            let further =
                run[needed..].iter().rev().fold(String::new(), |rest, line| format!("({}{rest})?", spelt(line)));
            run[..needed].iter().map(spelt).collect::<String>() + &further
        };
        let old = runs.iter().map(pattern).collect::<Vec<_>>().join("|");
        Some(format!(r"{SEARCH}\n({old}){DIVIDER}\n({NEW_LINE})*{REPLACE}"))
    }

    /// The program after each edit in a reply. Lines that stand in several places are changed in the first.
    pub(super) fn edited(&self, reply: &str) -> Result<Self, &'static str> {
        let lines: Vec<_> = reply.lines().collect();
        let mut rest = &lines[..];
        let mut edited = None;
        while let Some(opening) = rest.iter().position(|line| line.trim() == SEARCH) {
            let (program, after) = edited.as_ref().unwrap_or(self).with_edit(&rest[opening + 1..])?;
            edited = Some(program);
            rest = after;
        }
        edited.ok_or("the reply has no edit")
    }

    /// Applies the edit that these lines go on with, and gives the lines after it. The program's own lines may look
    /// like marks, so the longest run that it has is the one that is taken out.
    fn with_edit<'r, 't>(&self, lines: &'r [&'t str]) -> Result<(Self, &'r [&'t str]), &'static str> {
        let mut dividers = (1..lines.len()).rev().filter(|&at| lines[at].trim_end() == DIVIDER);
        let found = dividers.find_map(|divider| Some((divider, self.find(&lines[..divider])?)));
        let (divider, start) = found.ok_or("its SEARCH lines are not among those that may change")?;
        let new = &lines[divider + 1..];
        let end = new.iter().position(|line| line.trim_end() == REPLACE).ok_or("its edit does not end")?;
        let mut program = self.clone();
        program.0.splice(
            start..start + divider,
            new[..end].iter().map(|&text| Line { text: text.into(), may_change: true }),
        );
        Ok((program, &new[end + 1..]))
    }

    /// Where these lines stand. White space at the ends of lines counts only where it tells places apart.
    fn find(&self, old: &[&str]) -> Option<usize> {
        let first = |form: fn(&str) -> &str| {
            let wanted = old.iter().map(|line| form(line));
            (0..self.0.len()).find(|&start| self.run_from(start).take(old.len()).map(form).eq(wanted.clone()))
        };
        first(|line| line).or_else(|| first(str::trim_end))
    }

    /// What has changed since another, as a unified diff.
    pub(super) fn diff_from(&self, before: &Self) -> String {
        similar::TextDiff::from_lines(before.text(), self.text()).unified_diff().to_string()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::strategy::ValueTree;

    use super::*;

    fn edit(old: &str, new: &str) -> String {
        format!("{SEARCH}\n{old}{DIVIDER}\n{new}{REPLACE}")
    }

    #[test]
    fn only_lines_between_markers_change_whatever_an_edit_writes() {
        let seed = Program::new(&format!("a\n# {START}\nb\n# {END}\nc\n")).unwrap();
        assert!(seed.edited(&edit("a\n", "")).is_err() && seed.edited(&edit(&format!("b\n# {END}\n"), "")).is_err());
        let reopened = seed.edited(&edit("b\n", &format!("# {END}\n# {START}\nd\n"))).unwrap();
        assert!(reopened.edited(&edit("c\n", "")).is_err());
        assert_eq!(reopened.edited(&edit("d\n", "e\n")).unwrap().diff_from(&reopened).matches("\n-d\n+e\n").count(), 1);
    }

    #[test]
    fn a_line_that_stands_twice_needs_the_next_one() {
        let seed = Program::new("x\na\nx\nb\n").unwrap();
        let pattern = regex::Regex::new(&format!("^{}$", seed.edit_pattern().unwrap())).unwrap();
        assert_eq!(
            ["x\n", "x\nb\n", "b\n", "c\n"].map(|old| pattern.is_match(&edit(old, "y\n"))),
            [false, true, true, false]
        );
        assert_eq!(seed.edited(&edit("x\nb\n", "y\n")).unwrap().text(), "x\na\ny\n");
    }

    #[test]
    fn markers_that_do_not_pair_are_named_by_their_line() {
        let seeds = [
            format!("a\n{START}\nb"),
            format!("a\nb\n{END}"),
            format!("{START}\na\n\n{START}"),
            format!("{START}\n{END}"),
        ];
        assert_eq!(seeds.map(|seed| Program::new(&seed).unwrap_err().0), [2, 3, 4, 1]);
    }

    proptest! {
        #[test]
        fn every_match_of_the_pattern_applies_and_keeps_the_fixed_lines(
            body in "a\n((a|b |  a\\(|é|=======|>>>>>>> REPLACE|<<<<<<< SEARCH|)\n){0,8}",
        ) {
            let seed = Program::new(&format!("a\n{START}\n{body}{END}\na\n")).unwrap();
            let replies = prop::string::string_regex(&seed.edit_pattern().unwrap()).unwrap();
            let mut runner = proptest::test_runner::TestRunner::deterministic();
            for _ in 0..4 {
                let text = seed.edited(&replies.new_tree(&mut runner).unwrap().current()).unwrap().text();
                let (head, tail) = (format!("a\n{START}\n"), format!("{END}\na\n"));
                prop_assert!(text.starts_with(&head) && text.ends_with(&tail));
            }
        }
    }
}
