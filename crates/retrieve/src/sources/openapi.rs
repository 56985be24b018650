//! OpenAPI 3: a document for each operation.

use branchwise_input::{Table, at};
use branchwise_schema::{References, is_set};
use serde_json::{Value, json};

use super::shared::with_parameters;
use crate::{Api, Document, Result, bad_input};

const METHODS: [&str; 8] = ["get", "put", "post", "delete", "options", "head", "patch", "trace"];

pub(super) fn read(file: &str, specification: &Value) -> Result<Vec<Document>> {
    if specification.get("swagger").is_some() {
        return Err(bad_input(format!("{file} is Swagger 2; convert it to OpenAPI 3")));
    }
    let references = References::new(specification).map_err(at(file))?;
    let mut documents = Vec::new();
    for (path, item) in specification["paths"].as_object().into_iter().flatten() {
        let item = references.target(item).map_err(at(format!("{file}: {path}")))?;
        for (method, operation) in item.as_object().into_iter().flatten() {
            if !METHODS.contains(&&*method.to_lowercase()) {
                continue;
            }
            let method = method.to_uppercase();
            let text = |key: &str| operation[key].as_str().map(str::trim);
            let source = format!("{file}: {method} {path}");
            let api = api(&references, item, operation).map_err(at(&source))?;
            let description: Vec<_> = ["summary", "description"].into_iter().filter_map(text).collect();
            let mut record = Table::from_iter([("method".into(), json!(method)), ("path".into(), json!(path))]);
            record.extend(operation.as_object().cloned().unwrap_or_default());
            documents.push(Document {
                name: text("operationId").map_or_else(|| format!("{method} {path}"), str::to_owned),
                group: operation["tags"][0].as_str().unwrap_or_default().into(),
                text: with_parameters(description.join(" "), &api.parameters),
                source,
                record,
                api: Some(api),
            });
        }
    }
    Ok(documents)
}

/// The parameters of the path and of the operation, with the request's body as `body`. Where two have one name, the
/// later one's starts with its place, as in `query_id`.
fn api(references: &References, item: &Value, operation: &Value) -> Result<Api, String> {
    let listed = [item, operation].into_iter().flat_map(|owner| owner["parameters"].as_array().into_iter().flatten());
    let mut inputs: Vec<&Value> = Vec::new();
    for input in listed.chain(operation.get("requestBody")) {
        let input = references.target(input)?;
        match inputs.iter_mut().find(|known| known["name"] == input["name"] && known["in"] == input["in"]) {
            Some(overridden) => *overridden = input,
            None => inputs.push(input),
        }
    }
    let mut properties = Table::new();
    let mut required = Vec::new();
    for input in inputs {
        let mut name = input["name"].as_str().unwrap_or("body").to_owned();
        while properties.contains_key(&name) {
            name = format!("{}_{name}", input["in"].as_str().unwrap_or("request"));
        }
        let mut schema = schema_of(input).as_object().cloned().unwrap_or_default();
        schema.extend(input.get("description").map(|text| ("description".into(), text.clone())));
        required.extend((is_set(&input["required"]) || input["in"] == "path").then(|| name.clone()));
        properties.insert(name, schema.into());
    }
    let parameters = references.of_input(&json!({"type": "object", "properties": properties, "required": required}))?;
    let mut responses = operation["responses"].as_object().into_iter().flatten();
    let success = responses.find(|response| response.0.starts_with('2')).map(|response| references.target(response.1));
    let result = success.transpose()?.map(schema_of).filter(|schema| schema.is_object());
    let returns = result.map(|schema| references.of_output(schema)).transpose()?;
    Ok(Api { example: None, parameters, returns: returns.unwrap_or_default() })
}

/// Its own schema, or that of its JSON content, or that of its first content.
fn schema_of(owner: &Value) -> &Value {
    let mut contents = owner["content"].as_object().into_iter().flatten();
    let content = contents.clone().find(|content| content.0.contains("json")).or(contents.next());
    &content.map_or(owner, |content| content.1)["schema"]
}
