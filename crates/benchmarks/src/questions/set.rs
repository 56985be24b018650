//! A file of questions, with its template and its grader.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use branchwise_input::for_each_record;
use serde::Deserialize;

use branchwise_task::answers::{Grader, Reader, Symbolic};
use branchwise_task::template::{self, Templates};
use branchwise_task::{Error, Result, Table, read_or_sample, task_keys};

use super::options::{self, Key, letters_of};

pub(super) const SELF_EVALUATION: (&str, &str) =
    ("self_evaluation", include_str!("../../assets/questions/self_evaluation.txt"));
const GSM8K_PROMPTS: &[(&str, &str)] = &[
    ("policy", include_str!("../../assets/gsm8k/policy.txt")),
    ("subquestions", include_str!("../../assets/gsm8k/subquestions.txt")),
    SELF_EVALUATION,
];
const GSM8K_CHAT_PROMPTS: &[(&str, &str)] = &[("policy", include_str!("../../assets/gsm8k/chat.txt")), SELF_EVALUATION];

/// The keys of `[task]` for `questions`.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    problems: Option<String>,
    /// Its holes are fields of the file.
    template: String,
    /// The field that has the right answer.
    answer: String,
    grader: Grader,
    extract: Option<String>,
    chat: bool,
    system: Option<String>,
    stop: Option<Vec<String>>,
    prompts: BTreeMap<String, String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            problems: None,
            template: "Question: {question}\nAnswer:".into(),
            answer: "answer".into(),
            grader: Grader::default(),
            extract: None,
            chat: false,
            system: None,
            stop: None,
            prompts: BTreeMap::new(),
        }
    }
}

/// The keys of `[task]` for `gsm8k`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Gsm8kOptions {
    problems: Option<String>,
    chat: bool,
    system: Option<String>,
    prompts: BTreeMap<String, String>,
}

pub(crate) struct Questions {
    pub(super) rows: Vec<Row>,
    /// The fields that the template names.
    pub(super) fields: Vec<String>,
    pub(super) difficulty: Option<Difficulty>,
    pub(super) template: String,
    pub(super) templates: Templates,
    pub(super) reader: Reader,
    pub(super) checker: Option<Arc<dyn Symbolic>>,
    pub(super) chat: bool,
    pub(super) system: Option<String>,
    pub(super) stop: Vec<String>,
    /// Whether options from the file are shown behind letters.
    pub(super) has_letters: bool,
}

pub(super) struct Difficulty {
    pub(super) name: &'static str,
    /// One for each row.
    pub(super) values: Vec<f64>,
}

/// The checker, if this grader needs one.
pub(super) fn checker_for(grader: Grader, symbolic: Option<&Arc<dyn Symbolic>>) -> Result<Option<Arc<dyn Symbolic>>> {
    match symbolic {
        _ if grader != Grader::Math => Ok(None),
        Some(checker) => checker.check_installed().map(|()| Some(checker.clone())),
        None => Err(Error::Input("grading mathematics needs the `branchwise` command of the Python package".into())),
    }
}

/// What is kept of a row of the file.
pub(super) struct Row {
    pub(super) name: String,
    /// One for each of the template's fields.
    pub(super) values: Box<[Box<str>]>,
    /// The right answers, which only the grading sees.
    pub(super) golds: Box<[String]>,
}

impl Questions {
    pub(super) fn question(&self, row: &Row) -> Question {
        let value = |name: &str| Some(&*row.values[self.fields.iter().position(|field| field == name)?]);
        Question { text: row.values.join("\n"), prompt: template::fill_with(&self.template, value) }
    }
}

pub(super) struct Question {
    /// The fields that the template names, for judges.
    pub(super) text: String,
    pub(super) prompt: String,
}

impl Questions {
    pub(crate) fn load(options: &Table, base: &Path, symbolic: Option<&Arc<dyn Symbolic>>) -> Result<Self> {
        let options: Options = task_keys(options)?;
        let checker = checker_for(options.grader, symbolic)?;
        let templates = Templates::read(&[SELF_EVALUATION], &options.prompts, base)?;
        Ok(Self { checker, ..Self::new(options, templates, include_str!("../../assets/questions/sample.csv"), base)? })
    }

    pub(crate) fn load_gsm8k(options: &Table, base: &Path) -> Result<Self> {
        let Gsm8kOptions { problems, chat, system, prompts } = task_keys(options)?;
        let templates = Templates::read(if chat { GSM8K_CHAT_PROMPTS } else { GSM8K_PROMPTS }, &prompts, base)?;
        let template = templates.fill("policy", &[]) + if chat { "" } else { "\n" };
        let options = Options { problems, template, grader: Grader::Number, chat, system, ..Options::default() };
        Self::new(options, templates, include_str!("../../assets/gsm8k/sample.jsonl"), base)
    }

    fn new(options: Options, templates: Templates, sample: &str, base: &Path) -> Result<Self> {
        let Options { template, answer, grader, chat, system, .. } = options;
        let mut fields: Vec<_> = template::holes(&template).collect();
        fields.dedup();
        if fields.is_empty() {
            return Err(Error::of_key("template", "it must name a field, as in {question}"));
        } else if fields.iter().any(|field| field.to_lowercase() == answer.to_lowercase()) {
            return Err(Error::of_key("template", format!("{{{answer}}} would show the model the right answer")));
        }
        template::check(&template, &fields, &[]).map_err(|cause| Error::of_key("template", cause))?;
        let extract = options.extract.as_deref().map(regex::Regex::new).transpose();
        let extract = extract.map_err(|error| Error::of_key("extract", error))?;
        let reader = Reader { grader, extract, runs_on: !chat };

        let (file, text) = read_or_sample(base, options.problems.as_deref(), sample)?;
        let mut rows = Vec::new();
        let mut solution_lines = Vec::new();
        let mut keys = Vec::new();
        let mut keyed_rows = Vec::new();
        let mut first_unreadable = None;
        for_each_record(&file, &text, &[&fields[..], &[&answer]].concat(), |record| {
            let mut values: Box<[Box<str>]> =
                fields.iter().map(|name| record.get(name).unwrap_or_default().into()).collect();
            let mut given = record.items(&answer);
            given.retain(|gold| !gold.trim().is_empty());
            if given.is_empty() {
                return Err(record.error(format!("`{answer}` is empty")));
            } else if values.iter().all(|value| value.trim().is_empty()) {
                return Err(record.error(format!("`{}` is empty", fields[0])));
            }
            let advice = if grader == Grader::Number { "; write one number, as in 1250.5" } else { "" };
            let unreadable = |gold: &str| record.error(format!("the grader finds no answer in `{gold}`{advice}"));
            let mut golds = given.iter().map(|gold| reader.gold(gold).ok_or_else(|| unreadable(gold))).collect();
            solution_lines.push(given[0].lines().count() as f64);
            if grader == Grader::Choice
                && let Some((position, options)) = options::Options::of(&record, &fields)?
            {
                values[position] = options.shown().into();
                let are_numbers = record.value(&answer).is_some_and(serde_json::Value::is_number);
                keys.push(Key { options, given, are_numbers, place: record.place.clone() });
                keyed_rows.push(rows.len());
                // Only the whole file shows how it names the right option.
                if let Err(error) = golds {
                    first_unreadable.get_or_insert(error);
                    golds = Ok(Box::default());
                }
            }
            let id = record.get("id").filter(|id| !id.is_empty());
            let name = id.map_or_else(|| (rows.len() + 1).to_string(), str::to_owned);
            rows.push(Row { name, values, golds: golds? });
            Ok(())
        })?;
        match (letters_of(&keys, &answer)?, first_unreadable) {
            (Some(letters), _) => keyed_rows.into_iter().zip(letters).for_each(|(row, golds)| rows[row].golds = golds),
            (None, Some(error)) => return Err(error.into()),
            (None, None) => {}
        }
        let has_letters = !keys.is_empty();
        let stop = options.stop.unwrap_or_else(|| if chat { Vec::new() } else { next_question(&template, fields[0]) });
        let fields = fields.into_iter().map(str::to_owned).collect();
        let has_solutions = solution_lines.iter().any(|&lines| lines > 1.0);
        let difficulty =
            has_solutions.then_some(Difficulty { name: "lines in the gold solution", values: solution_lines });
        Ok(Self {
            rows,
            fields,
            difficulty,
            template,
            templates,
            reader,
            checker: None,
            chat,
            system,
            stop,
            has_letters,
        })
    }
}

/// How a base model starts a question of its own, whose answer must not be the one graded: as the template starts one.
pub(super) fn next_question(template: &str, field: &str) -> Vec<String> {
    let before = template.split(&format!("{{{field}}}")).next().unwrap_or_default();
    let label = before.trim_end().lines().last().filter(|line| line.ends_with(':')).unwrap_or("Question:");
    let mut stops = vec![format!("\n{label}"), "\nQuestion:".into()];
    stops.dedup();
    stops
}
