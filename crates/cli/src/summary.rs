//! What `branchwise run` prints: the closing tables, or with `--dry-run` what would run.

use std::collections::BTreeSet;
use std::iter::once;

use branchwise_experiment::{ArmSummary, Difference, Preview, Summary};
use branchwise_input::{Table, to_table};
use branchwise_search::Aggregate;
use branchwise_search::Settings;
use serde_json::json;

use crate::output::{self, count, percent};

/// A column's heading, and its cell for an arm. A column that no arm has a cell for is left out.
type Column = (&'static str, fn(&ArmSummary) -> Option<String>);

const COLUMNS: &[Column] = &[
    ("arm", |arm| Some(arm.name.clone())),
    ("score", |arm| {
        let interval = arm.score_interval.map(|[low, high]| format!(" ({} to {})", figure(low), figure(high)));
        Some(figure(arm.score?) + &interval.unwrap_or_default())
    }),
    ("solved", |arm| Some(format!("{}/{}", arm.solved, arm.problems))),
    ("95% interval", |arm| Some(format!("{:.0}-{}", 100.0 * arm.interval[0], percent(arm.interval[1])))),
    ("errors", |arm| (arm.errors > 0).then(|| count(arm.errors as u64))),
    ("right but not chosen", |arm| {
        Some(arm.right_among_candidates - arm.solved).filter(|&it| it > 0).map(|it| count(it as u64))
    }),
    ("cut off", |arm| {
        let cut_off = arm.counts.get("cut_off")?;
        Some(format!("{cut_off}/{}", arm.counts.get("replies")?))
    }),
    ("not applied", |arm| arm.counts.get("not_applied").copied().map(count)),
    ("programs failed", |arm| Some(format!("{}/{}", arm.counts.get("failed")?, arm.counts.get("programs")?))),
    ("proof right", |arm| arm.counts.get("proof_right").map(|right| format!("{right}/{}", arm.problems))),
    ("F1", |arm| Some(percent(*arm.counts.get("f1_millionths")? as f64 / 1e6 / arm.problems as f64))),
    ("steps", |arm| arm.counts.get("steps").copied().map(count)),
    ("hallucinated", |arm| share(arm, "hallucinations")),
    ("wrong call", |arm| share(arm, "wrong_calls")),
    ("domain@1", |arm| share(arm, "domain_at_1")),
    ("recall@5", |arm| share(arm, "recall_at_5")),
    ("expansions", |arm| Some(count(arm.expansions as u64))),
    ("tokens requested", |arm| tokens(arm, arm.usage.tokens_requested)),
    ("distinct", |arm| tokens(arm, arm.usage.tokens_distinct)),
    ("computed", |arm| Some(arm.usage.tokens_computed).filter(|&it| it > 0).map(count)),
    ("per solved", |arm| tokens(arm, arm.tokens_per_solved?.round() as u64)),
    ("FLOPs", |arm| arm.flops.map(|flops| format!("{flops:.2e}"))),
    ("world model right", |arm| {
        Some(percent(*arm.counts.get("predictions_right")? as f64 / *arm.counts.get("predictions")? as f64))
    }),
];

/// A score with four digits that matter, or all those before its point.
fn figure(score: f64) -> String {
    let whole_digits = if score == 0.0 { 1.0 } else { score.abs().log10().floor() + 1.0 };
    if whole_digits.abs() > 8.0 {
        return format!("{score:.3e}");
    }
    format!("{:.*}", (4.0 - whole_digits).max(0.0) as usize, score + 0.0)
}

fn share(arm: &ArmSummary, count: &str) -> Option<String> {
    Some(percent(*arm.counts.get(count)? as f64 / arm.problems as f64))
}

fn tokens(arm: &ArmSummary, tokens: u64) -> Option<String> {
    (arm.usage.tokens_requested > 0).then(|| count(tokens))
}

/// The tables with which a run ends.
pub fn closing(summary: &Summary) -> String {
    let columns: Vec<_> =
        COLUMNS.iter().filter(|column| summary.arms.iter().any(|arm| column.1(arm).is_some())).collect();
    let header: Vec<_> = columns.iter().map(|column| column.0).collect();
    let row = |arm| columns.iter().map(|column| column.1(arm).unwrap_or("-".into())).collect();
    let mut lines = vec![output::table(&header, summary.arms.iter().map(row)), String::new()];
    lines.extend(further_scores(summary).into_iter().flat_map(|table| [table, String::new()]));
    lines.extend(leads(summary).into_iter().flat_map(|table| [table, String::new()]));
    lines.extend(by_model(summary).into_iter().flat_map(|table| [table, String::new()]));
    for arms in summary.arms.chunk_by(|a, b| a.given == b.given).filter(|arms| !arms[0].given.is_empty()) {
        let names: Vec<_> = arms.iter().map(|arm| output::plain(&arm.name)).collect();
        let names = if arms.len() == summary.arms.len() { "every arm".into() } else { names.join(", ") };
        lines.push(format!("Given to {names}: {}.", arms[0].given.join(", ")));
    }
    lines.extend(summary.sample.then(|| branchwise_experiment::SAMPLE_NOTICE.into()));
    let (usage, seconds) = (summary.engine.usage, summary.seconds);
    lines.push(match usage.tokens_requested {
        0 => format!("It took {seconds:.1} s, with no model."),
        requested if usage.tokens_computed == 0 => format!(
            "In {seconds:.1} s it requested {} tokens, of which {} were distinct.",
            count(requested),
            count(usage.tokens_distinct)
        ),
        requested => format!(
            "In {seconds:.1} s the engine computed {} tokens for {} requested, of which {} were distinct.",
            count(usage.tokens_computed),
            count(requested),
            count(usage.tokens_distinct)
        ),
    });
    lines.join("\n")
}

/// Each model's share of the cost, for the arms that use several.
fn by_model(summary: &Summary) -> Option<String> {
    let mut rows = Vec::new();
    for arm in summary.arms.iter().filter(|arm| arm.by_model.len() > 1) {
        for (model, usage) in &arm.by_model {
            let flops = usage.flops.map_or("-".into(), |flops| format!("{flops:.2e}"));
            rows.push(vec![arm.name.clone(), model.clone(), count(usage.tokens_distinct), flops]);
        }
    }
    (!rows.is_empty()).then(|| output::table(&["arm", "model", "distinct tokens", "FLOPs"], rows))
}

/// The means of the scores beside the main one.
fn further_scores(summary: &Summary) -> Option<String> {
    let names: BTreeSet<_> = summary.arms.iter().flat_map(|arm| arm.scores.keys()).collect();
    let plain: Vec<_> = names.iter().map(|name| output::plain(name)).collect();
    let header: Vec<_> = once("arm").chain(plain.iter().map(String::as_str)).collect();
    let row = |arm: &ArmSummary| {
        let means = names.iter().map(|&name| arm.scores.get(name).copied().map_or("-".into(), figure));
        once(arm.name.clone()).chain(means).collect()
    };
    (!names.is_empty()).then(|| output::table(&header, summary.arms.iter().map(row)))
}

/// How far the best arm is ahead of each other one: by its score if it has one, and else in points of accuracy.
fn leads(summary: &Summary) -> Option<String> {
    if summary.arms.len() < 2 {
        return None;
    }
    let best = ArmSummary::best_of(&summary.arms)?;
    let row = |paired: &Difference| {
        let (other, sign) = match (paired.arm == best.name, paired.against == best.name) {
            (true, _) => (&paired.against, 1.0),
            (_, true) => (&paired.arm, -1.0),
            _ => return None,
        };
        let show = |lead: f64| match best.score {
            Some(_) => format!("{}{}", if sign * lead < 0.0 { "" } else { "+" }, figure(sign * lead)),
            None => format!("{:+.1}", 100.0 * sign * lead + 0.0),
        };
        let (lead, interval) = match best.score {
            Some(_) => (paired.score_difference?, paired.score_interval),
            None => (paired.difference, Some(paired.interval)),
        };
        let ends = interval.map(|[low, high]| if sign > 0.0 { [low, high] } else { [high, low] });
        Some(vec![other.clone(), show(lead), ends.map_or("-".into(), |ends| ends.map(show).join(" to "))])
    };
    let unit = if best.score.is_some() { "score" } else { "points" };
    Some(output::table(
        &[&output::plain(&format!("{} against", best.name)), unit, "95% interval"],
        summary.differences.iter().filter_map(row),
    ))
}

pub(crate) fn preview(Preview { problems, seeds, arms, models, sample, .. }: &Preview) -> String {
    let spell = |table: &Table| table.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ");
    let first = problems.iter().take(3).map(String::as_str).chain((problems.len() > 3).then_some("..."));
    let mut lines = vec![
        format!("problems: {} ({})", problems.len(), first.collect::<Vec<_>>().join(", ")),
        format!("seeds: {seeds:?}"),
    ];
    lines.extend(models.iter().map(|(name, table)| format!("model {name}: {}", spell(table))));
    for arm in arms {
        let mut defaults = json!(Settings::new(arm.search.algorithm.clone()));
        defaults["aggregate"] = json!(Aggregate::default());
        let mut keys = to_table(&arm.search);
        keys.retain(|key, value| {
            let is_main = ["algorithm", "iterations", "depth"].contains(&key.as_str());
            is_main && arm.search.algorithm.uses(key) || defaults[key] != *value
        });
        keys.extend(arm.task.clone());
        lines.push(format!("arm {}: {}", arm.name, spell(&keys)));
    }
    lines.extend(sample.then(|| branchwise_experiment::SAMPLE_NOTICE.into()));
    lines.push(format!("searches: {}", count((problems.len() * seeds.len() * arms.len()) as u64)));
    lines.iter().map(|line| output::plain(line)).collect::<Vec<_>>().join("\n")
}
