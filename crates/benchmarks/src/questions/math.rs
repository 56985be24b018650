//! Problems in mathematics as they are published: MATH (Hendrycks et al. 2021), AIME, and any file like them.

use std::collections::BTreeMap;
use std::path::Path;

use branchwise_input::{Record, read_records};
use branchwise_task::answers::{Grader, Reader, last_box};
use branchwise_task::template::Templates;
use branchwise_task::{Error, Result, Table, read_or_sample, task_keys};
use serde::Deserialize;

use super::graders::Graders;
use super::set::{Difficulty, Questions, Row, SELF_EVALUATION, next_question};

const FEW_SHOT: &str = include_str!("../../assets/math/policy.txt");
const CHAT: &str = include_str!("../../assets/math/chat.txt");
const SAMPLE: &str = include_str!("../../assets/math/sample.jsonl");

/// The keys of `[task]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    problems: Option<String>,
    /// The fields, where they have unusual names.
    problem: Option<String>,
    answer: Option<String>,
    template: Option<String>,
    chat: bool,
    system: Option<String>,
    stop: Option<Vec<String>>,
    prompts: BTreeMap<String, String>,
}

impl Questions {
    pub(crate) fn load_math(options: &Table, base: &Path, graders: Option<&Graders>) -> Result<Self> {
        let Options { problems, problem, answer, template, chat, system, stop, prompts } = task_keys(options)?;
        let checker = Some(Graders::of_mathematics(graders)?);
        let templates =
            Templates::read(&[("policy", if chat { CHAT } else { FEW_SHOT }), SELF_EVALUATION], &prompts, base)?;
        let template = template.unwrap_or_else(|| templates.fill("policy", &[]) + if chat { "" } else { "\n" });
        if !template.contains("{problem}") {
            return Err(Error::of_key("template", "it needs {problem}"));
        }
        let (file, text) = read_or_sample(base, problems.as_deref(), SAMPLE)?;
        let with_field = |field| read_records(&file, &text, &[field]).map(|records| (field, records));
        let (field, records) = match &problem {
            Some(field) => with_field(field)?,
            None => with_field("problem").or_else(|error| with_field("question").map_err(|_| error))?,
        };
        let reader = Reader { grader: Grader::Math, extract: None, runs_on: !chat };
        let row = |(record, number): (&Record, usize)| {
            let statement = filled(record, &[field]).ok_or_else(|| record.error(format!("`{field}` is empty")))?;
            Ok(Row {
                name: filled(record, &["id", "unique_id"]).map_or_else(|| number.to_string(), str::to_owned),
                values: [statement.into()].into(),
                golds: [gold(record, answer.as_deref(), &reader)?].into(),
            })
        };
        let level = |record: &Record| record.get("level")?.trim_start_matches(|c: char| !c.is_numeric()).parse().ok();
        Ok(Self {
            rows: records.iter().zip(1..).map(row).collect::<Result<_>>()?,
            fields: vec!["problem".into()],
            difficulty: records
                .iter()
                .map(level)
                .collect::<Option<_>>()
                .map(|values| Difficulty { name: "level", values }),
            stop: stop.unwrap_or_else(|| if chat { Vec::new() } else { next_question(&template, "problem") }),
            template,
            templates,
            reader,
            checker,
            has_letters: false,
            own: None,
            chat,
            system,
        })
    }
}

/// The first of these fields that is not empty.
fn filled<'r>(record: &'r Record, fields: &[&str]) -> Option<&'r str> {
    fields.iter().filter_map(|field| record.get(field)).find(|text| !text.trim().is_empty())
}

fn gold(record: &Record, field: Option<&str>, reader: &Reader) -> Result<String> {
    let in_solution = || last_box(record.get("solution")?);
    let given = match field {
        Some(field) => filled(record, &[field]),
        None => filled(record, &["answer", "final_answer"]).or_else(in_solution),
    };
    let missing = field.map_or("there is no `answer`, and no `solution` with a boxed one".into(), |field| {
        format!("`{field}` is empty")
    });
    let given = given.ok_or_else(|| record.error(missing))?;
    Ok(reader.gold(given).ok_or_else(|| record.error(format!("the answer `{given}` has braces that do not match")))?)
}
