//! Rows as documents: APIBench's, function-calling tool schemas, and any others.

use branchwise_input::{Record, unknown_key};
use branchwise_schema::References;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::shared::with_parameters;
use crate::{Api, Document, Result};

const NAMES: [&str; 4] = ["name", "api_name", "title", "id"];
const GROUPS: [&str; 3] = ["group", "domain", "category"];
/// Where OpenAI, Anthropic and MCP put a tool's schema.
const SCHEMAS: [&str; 3] = ["parameters", "input_schema", "inputschema"];
const RESULTS: [&str; 3] = ["returns", "output_schema", "outputschema"];

/// Which fields of a row make a document. All its fields are kept for filters.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Fields {
    /// Those that are searched. The default is an API's description, or else all but the name and the group.
    pub text: Vec<String>,
    /// The default is the first there is of `name`, `api_name`, `title` and `id`.
    pub name: Option<String>,
    /// The default is the first there is of `group`, `domain` and `category`.
    pub group: Option<String>,
}

/// A document for each row.
pub fn documents_of(records: Vec<Record>, fields: &Fields) -> Result<Vec<Document>> {
    let records: Vec<_> = records.into_iter().map(unwrap_tool).collect();
    let is_absent = |name: &&String| records.iter().all(|record| record.get(name).is_none());
    if let Some((absent, first)) =
        fields.text.iter().chain(&fields.name).chain(&fields.group).find(is_absent).zip(records.first())
    {
        return Err(first
            .error(unknown_key(absent, &first.fields.keys().map(String::as_str).collect::<Vec<_>>()))
            .into());
    }
    records.into_iter().map(|record| document(record, fields)).collect()
}

/// OpenAI's chat API wraps each tool, and lets one that has no parameters leave out its schema.
fn unwrap_tool(record: Record) -> Record {
    let mut tool = match record.value("function").and_then(Value::as_object) {
        Some(inner) if inner.contains_key("name") => inner.clone(),
        _ if record.get("type") == Some("function") => record.values,
        _ => return record,
    };
    tool.entry("parameters").or_insert(json!({}));
    Record::new(record.place, tool)
}

fn document(record: Record, fields: &Fields) -> Result<Document> {
    let present = |names: &[&'static str]| names.iter().copied().find(|name| record.get(name).is_some());
    let name_field = fields.name.as_deref().or(present(&NAMES));
    let group_field = fields.group.as_deref().or(present(&GROUPS));
    let text_of = |field: &str| record.items(field).join(", ").trim().to_owned();
    let join = |names: &mut dyn Iterator<Item = &str>| {
        names.map(text_of).filter(|text| !text.is_empty()).collect::<Vec<_>>().join(". ")
    };
    let name = name_field.map(text_of).unwrap_or_default();
    let group = group_field.map(text_of).unwrap_or_default();

    let schema = |names: &[&'static str], read: fn(&References, &Value) -> Result<Value, String>| {
        let schema = record.value(present(names)?).filter(|schema| schema.is_object())?;
        Some(
            References::new(schema)
                .and_then(|references| read(&references, schema))
                .map_err(|cause| record.error(cause)),
        )
    };
    let (api, mut text) = match (record.get("api_call"), schema(&SCHEMAS, References::of_input).transpose()?) {
        (Some(call), _) => {
            let api = Api { example: Some(call.trim().into()), ..Api::default() };
            (Some(api), join(&mut ["functionality", "description"].into_iter()))
        }
        (_, Some(mut parameters)) if !name.is_empty() && parameters.is_object() => {
            parameters["type"] = json!("object");
            let text = with_parameters(text_of("description"), &parameters);
            (
                Some(Api {
                    example: None,
                    parameters,
                    returns: schema(&RESULTS, References::of_output).transpose()?.unwrap_or_default(),
                }),
                text,
            )
        }
        _ => {
            let is_taken =
                |key: &str| [name_field, group_field].iter().flatten().any(|field| field.eq_ignore_ascii_case(key));
            (None, join(&mut record.values.keys().map(|key| key.trim()).filter(|key| !is_taken(key))))
        }
    };
    if !fields.text.is_empty() {
        text = join(&mut fields.text.iter().map(String::as_str));
    }
    Ok(Document { name, group, text, source: record.place, record: record.values, api })
}
