//! Reading example questions.

use std::collections::HashMap;
use std::sync::LazyLock;

use branchwise_input::Record;
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::{Document, Result, bad_input};

/// A question, and what answers it. One of the two may be empty.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Example {
    pub(crate) question: String,
    pub(crate) group: String,
    /// The document's [label](Document::label).
    pub(crate) document: String,
}

/// The labels around a question in APIBench's `code`, which is prose in some files and like a dictionary in others.
static OPENS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"Instruction['"]?\s*:"#).expect("it is valid"));
static ENDS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"###|(,\s*['"])?Output['"]?\s*:|<<<"#).expect("it is valid"));

/// A row's `question`. APIBench has it within `code`, before the answer.
pub fn question_of(record: &Record) -> Result<&str> {
    let text = record.get("question").or_else(|| {
        let code = record.get("code")?;
        let question = OPENS.find(code).map_or(code, |label| &code[label.end()..]);
        let end = ENDS.find(question).map_or(question.len(), |label| label.start());
        Some(question[..end].trim().trim_end_matches("\\n"))
    });
    Ok(text.filter(|text| !text.trim().is_empty()).ok_or_else(|| record.error("there is no `question` or `code`"))?)
}

/// The examples whose document or group is among these, in any letter case, and the places of the others.
pub(crate) fn read(records: &[Record], documents: &[Document]) -> Result<(Vec<Example>, Vec<String>)> {
    let plain = |text: &str| text.trim().to_lowercase();
    let by_name: HashMap<_, _> = documents
        .iter()
        .rev()
        .flat_map(|document| [(plain(&document.name), document), (plain(document.label()), document)])
        .collect();
    let groups: HashMap<_, _> = documents.iter().map(|document| (plain(&document.group), &document.group)).collect();
    let mut examples = Vec::new();
    let mut unknown = Vec::new();
    for record in records {
        let given = |fields: &[&str]| {
            Vec::from_iter(fields.iter().filter_map(|text| record.get(text)).map(plain).filter(|text| !text.is_empty()))
        };
        let names = given(&["api_call", "name"]);
        let mut group_names = given(&["group", "domain", "category"]);
        group_names.extend(record.value("api_data").and_then(|data| data["domain"].as_str()).map(plain));
        if names.is_empty() && group_names.is_empty() {
            return Err(record.error("there is no `name`, `api_call` or `group`").into());
        }
        let question = question_of(record)?.trim().to_owned();
        let document = names.iter().find_map(|name| by_name.get(name));
        match group_names.iter().find_map(|name| groups.get(name).copied()).or(document.map(|document| &document.group))
        {
            Some(group) => examples.push(Example {
                question,
                group: group.clone(),
                document: document.map_or("", |document| document.label()).into(),
            }),
            None => unknown.push(record.place.clone()),
        }
    }
    match (examples.is_empty(), unknown.first()) {
        (true, Some(first)) => Err(bad_input(format!(
            "{first}: neither this example nor any other names a document or a group of the index"
        ))),
        (true, None) => Err(bad_input("there are no examples")),
        _ => Ok((examples, unknown)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_never_has_its_answer() {
        for code in [
            "###Instruction: Find cats.\n###Output: <<<api_call>>>: f()",
            "{'Instruction': Find cats., 'Output': {'api_call': f()}}",
        ] {
            let record = Record::new("row".into(), branchwise_input::to_table(serde_json::json!({"code": code})));
            assert_eq!(question_of(&record).unwrap(), "Find cats.");
        }
    }
}
