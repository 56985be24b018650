//! A file of questions, with its template and its grader.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use branchwise_input::for_each_record;
use serde::Deserialize;

use branchwise_task::answers::{Grader, Reader, Symbolic};
use branchwise_task::template::{self, Templates};
use branchwise_task::{Checker, Error, Result, Table, read_or_sample, task_keys};

use super::graders::Graders;
use super::options::{self, Key, letters_of};

pub(super) const SELF_EVALUATION: (&str, &str) =
    ("self_evaluation", include_str!("../../assets/questions/self_evaluation.txt"));
const GSM8K_PROMPTS: &[(&str, &str)] = &[
    ("policy", include_str!("../../assets/gsm8k/policy.txt")),
    ("subquestions", include_str!("../../assets/gsm8k/subquestions.txt")),
    SELF_EVALUATION,
];
const GSM8K_CHAT_PROMPTS: &[(&str, &str)] = &[("policy", include_str!("../../assets/gsm8k/chat.txt")), SELF_EVALUATION];

const GENERATED_PROMPT: &str = include_str!("../../assets/questions/generated.txt");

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

/// The keys of `[task]` for `reasoning_gym`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct GeneratedOptions {
    dataset: Option<String>,
    size: Option<usize>,
    seed: u64,
    config: Table,
    template: Option<String>,
    chat: bool,
    system: Option<String>,
    stop: Option<Vec<String>>,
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
    pub(super) own: Option<OwnChecker>,
}

/// A checker that takes the place of the right answers.
pub(super) struct OwnChecker {
    pub(super) checker: Arc<dyn Checker>,
    /// Each row with all its fields.
    pub(super) rows: Vec<Table>,
}

pub(super) struct Difficulty {
    pub(super) name: &'static str,
    /// One for each row.
    pub(super) values: Vec<f64>,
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
    pub(crate) fn digest(&self) -> String {
        branchwise_input::digest(self.rows.iter().map(|row| self.question(row).text + "\0").collect::<String>())
    }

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
    pub(crate) fn load(options: &Table, base: &Path, graders: Option<&Graders>) -> Result<Self> {
        let mut options = options.clone();
        let entry = options.get("grader").and_then(|name| name.as_str()).filter(|name| name.contains(':'));
        let own = entry
            .map(|entry| Graders::needed(graders, "a checker of your own")?.own.import(entry.trim(), base))
            .transpose()?;
        if own.is_some() {
            options.remove("grader");
        }
        let options: Options = task_keys(&options)?;
        let checker = (options.grader == Grader::Math).then(|| Graders::of_mathematics(graders)).transpose()?;
        let templates = Templates::read(&[SELF_EVALUATION], &options.prompts, base)?;
        let data =
            read_or_sample(base, options.problems.as_deref(), include_str!("../../assets/questions/sample.csv"))?;
        Ok(Self { checker, ..Self::new(options, templates, data, own)? })
    }

    pub(crate) fn load_generated(options: &Table, base: &Path, graders: Option<&Graders>) -> Result<Self> {
        let GeneratedOptions { dataset, size, seed, config, template, chat, system, stop, prompts } =
            task_keys(options)?;
        let dataset = dataset.ok_or_else(|| branchwise_input::Error::missing_key("dataset"))?;
        let keys = serde_json::json!({"dataset": dataset, "size": size.unwrap_or(100), "seed": seed, "config": config});
        let (text, checker) =
            Graders::needed(graders, "reasoning-gym")?.own.reasoning_gym(&branchwise_input::to_table(keys))?;
        let templates = Templates::read(&[("policy", GENERATED_PROMPT), SELF_EVALUATION], &prompts, base)?;
        let template = template.unwrap_or_else(|| templates.fill("policy", &[]) + if chat { "" } else { "\n" });
        let extract = Some("(?s)<answer>(.*?)</answer>".into());
        let options = Options { template, extract, chat, system, stop, ..Options::default() };
        Self::new(options, templates, (format!("reasoning-gym's {dataset}"), text), Some(checker))
    }

    pub(crate) fn load_gsm8k(options: &Table, base: &Path) -> Result<Self> {
        let Gsm8kOptions { problems, chat, system, prompts } = task_keys(options)?;
        let templates = Templates::read(if chat { GSM8K_CHAT_PROMPTS } else { GSM8K_PROMPTS }, &prompts, base)?;
        let template = templates.fill("policy", &[]) + if chat { "" } else { "\n" };
        let options = Options { problems, template, grader: Grader::Number, chat, system, ..Options::default() };
        let data = read_or_sample(base, options.problems.as_deref(), include_str!("../../assets/gsm8k/sample.jsonl"))?;
        Self::new(options, templates, data, None)
    }

    fn new(
        options: Options,
        templates: Templates,
        (file, text): (String, String),
        own: Option<Arc<dyn Checker>>,
    ) -> Result<Self> {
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

        let mut own = own.map(|checker| OwnChecker { checker, rows: Vec::new() });
        let required: Vec<_> = fields.iter().copied().chain(own.is_none().then_some(&*answer)).collect();
        let mut rows = Vec::new();
        let mut solution_lines = Vec::new();
        let mut keys = Vec::new();
        let mut keyed_rows = Vec::new();
        let mut first_unreadable = None;
        for_each_record(&file, &text, &required, |record| {
            let mut values: Box<[Box<str>]> =
                fields.iter().map(|name| record.get(name).unwrap_or_default().into()).collect();
            let id = record.get("id").filter(|id| !id.is_empty());
            let name = id.map_or_else(|| (rows.len() + 1).to_string(), str::to_owned);
            if values.iter().all(|value| value.trim().is_empty()) {
                return Err(record.error(format!("`{}` is empty", fields[0])));
            } else if let Some(own) = &mut own {
                own.rows.push(record.values);
                rows.push(Row { name, values, golds: Box::default() });
                return Ok(());
            }
            let mut given = record.items(&answer);
            given.retain(|gold| !gold.trim().is_empty());
            if given.is_empty() {
                return Err(record.error(format!("`{answer}` is empty")));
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
            own,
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
