//! Plan files.

use super::sexpr::{self, Expr, Result};

/// An action as a plan names it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlanStep {
    /// The action's name, in lower case.
    pub name: String,
    /// Its objects' names.
    pub arguments: Vec<String>,
}

/// Reads a plan: `(stack a b)` as Fast Downward writes it, `0: (stack a b) [1]` as the competitions do, or
/// `stack a b` or `stack(a, b)`. If every action has a time, they are taken in that order. `file` names it in errors.
pub fn parse_plan(file: &str, text: &str) -> Result<Vec<PlanStep>> {
    let lines: Vec<_> = text.trim_start_matches('\u{feff}').lines().flat_map(|it| it.split('\r')).map(bare).collect();
    sexpr::in_file(file, sexpr::read(&lines.join("\n")).and_then(|forms| steps(&forms)))
}

/// A line with blanks in place of what says nothing: a list's bullet, commas, durations and comments.
fn bare(line: &str) -> String {
    let start = line.trim_start();
    if ["#", "//", "```"].iter().any(|mark| start.starts_with(mark)) {
        return String::new();
    }
    let number = start.trim_start_matches(|c: char| c.is_ascii_digit());
    let rest = start.strip_prefix(['-', '*']).or(number.strip_prefix(')').filter(|_| number != start)).unwrap_or(start);
    let mut kept = " ".repeat(line[..line.len() - rest.len()].chars().count());
    for part in rest.split_inclusive(']') {
        let (before, duration) = part.split_at(part.rfind('[').filter(|_| part.ends_with(']')).unwrap_or(part.len()));
        // LPG writes `[D:1.0; C:1.0]`.
        let is_duration =
            !before.contains(';') && duration.chars().all(|c| c.is_ascii_digit() || "[]:;. DC".contains(c));
        kept += &before.replace(',', " ");
        kept +=
            &if is_duration { " ".repeat(duration.chars().count()) } else { duration.replace(['[', ']', ','], " ") };
    }
    kept
}

fn number(form: &Expr) -> Option<f64> {
    form.word().ok()?.trim_end_matches([':', '.']).parse().ok().filter(|number: &f64| number.is_finite())
}

fn is_label(form: &Expr) -> bool {
    form.word().is_ok_and(|word| word.ends_with(':'))
}

fn steps(forms: &[Expr]) -> Result<Vec<PlanStep>> {
    let forms = match forms {
        [whole] if whole.list().is_ok() && whole.call().is_err() => whole.list()?,
        _ => forms,
    };
    let mut steps = Vec::new();
    for line in forms.chunk_by(|a, b| a.line() == b.line()) {
        read_line(line, &mut steps)?;
    }
    if steps.iter().all(|step| step.0.is_some()) {
        steps.sort_by(|a, b| a.0.unwrap_or_default().total_cmp(&b.0.unwrap_or_default()));
    }
    Ok(steps.into_iter().map(|step| step.1).collect())
}

/// Adds a line's actions, each with its time if it has one.
fn read_line(line: &[Expr], steps: &mut Vec<(Option<f64>, PlanStep)>) -> Result<()> {
    let is_cost = |form: &Expr| matches!(form.list(), Ok([cost]) if number(cost).is_some());
    // A line may start with `0:`, `1.`, `Step 1 :` or `Plan:`.
    let mut words = line.iter().take(3).take_while(|form| form.word().is_ok());
    let labelled = words.position(is_label).or(number(&line[0]).map(|_| 0));
    let (label, mut rest) = line.split_at(labelled.map_or(0, |last| last + 1));
    let is_counted = label.iter().any(|form| form.word().is_ok_and(|word| word.contains(|c: char| c.is_ascii_digit())));
    if !label.is_empty() && !is_counted && rest.iter().all(|form| form.word().is_ok()) && !rest.is_empty() {
        return Err(line[0].fault("expected an action; a `;` makes this line a comment"));
    }
    let mut time = label.iter().find_map(number).filter(|_| label.iter().any(is_label));
    while let [first, after @ ..] = rest {
        rest = after;
        let (name, arguments) = match (first.word(), after) {
            _ if is_cost(first) => continue,
            (Err(_), _) => first.call()?,
            _ if is_label(first) => {
                time = number(first);
                continue;
            }
            (Ok(name), [list, after @ ..]) if list.list().is_ok() && !is_cost(list) => {
                rest = after;
                (name, list.list()?)
            }
            (Ok(name), _) => {
                let words = after.iter().take_while(|form| !is_cost(form) && !is_label(form)).count();
                rest = &after[words..];
                (name, &after[..words])
            }
        };
        let arguments = arguments.iter().map(|argument| Ok(argument.word()?.to_owned())).collect::<Result<_>>()?;
        steps.push((time, PlanStep { name: name.to_owned(), arguments }));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_style_reads_alike() {
        let expected = parse_plan("", "(go a b) (wait) (go b c)").unwrap();
        assert_eq!((expected.len(), &expected[2].arguments[..]), (3, &["b".to_owned(), "c".to_owned()][..]));
        for text in [
            "\u{feff}(GO a b)\r\n(wait )\r\n(go b c)\r\n; cost = 3 (unit cost) [x]",
            "go a b (1)\nwait (1)\ngo b c (1)",
            "0: (go a b) [1] 1: (wait) [1] (go b c)[1]",
            "2.5: (go b c) [D:1.00; C:1.00]\n0.001: (go a b)  [1.000]\n1: (wait) [ 1 ]",
            "STEP 0: go(a,b) wait()\nSTEP 1: go(b, c)",
            "step    0: GO A B\n        1: WAIT\n        2: GO B C",
            "# Plan\n```\n1) (go a b)\n2. wait\n- (go b c)\n```",
            "(\n(go a b)\n(wait)\n(go b c))",
            "Action 1: (go a b)\nStep 2 : (wait)\na3: go b c",
            "(go a b)\n(wait)\n[go b c]",
            "Plan: [(go a b), (wait), (go b c)]",
        ] {
            assert_eq!(parse_plan("", text).as_ref(), Ok(&expected), "{text}");
        }
    }

    proptest::proptest! {
        #[test]
        fn no_other_line_costs_an_action_its_place(noise in r"([-*#:;,.()\[\] \n1é]|step|go){0,30}") {
            if let Ok(steps) = parse_plan("", &format!("(first)\n{noise}\n(last)")) {
                proptest::prop_assert_eq!([&*steps[0].name, &*steps[steps.len() - 1].name], ["first", "last"]);
            }
        }
    }

    #[test]
    fn prose_is_no_plan() {
        let error = parse_plan("p", "\n ff: found legal plan as follows").unwrap_err().to_string();
        assert_eq!(error, "p:2:2: expected an action; a `;` makes this line a comment");
    }
}
