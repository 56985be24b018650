//! OpenAPI 3: a document for each operation.

use branchwise_input::{Table, at};
use serde_json::{Value, json};

use super::schema::{Resolver, merge, with_parameters};
use crate::{Api, Document, Result, bad_input};

const METHODS: [&str; 8] = ["get", "put", "post", "delete", "options", "head", "patch", "trace"];

pub(super) fn read(file: &str, specification: &Value) -> Result<Vec<Document>> {
    if specification.get("swagger").is_some() {
        return Err(bad_input(format!("{file} is Swagger 2; convert it to OpenAPI 3")));
    }
    let mut documents = Vec::new();
    for (path, item) in specification["paths"].as_object().into_iter().flatten() {
        let item = Resolver::new(specification).target(item).map_err(at(format!("{file}: {path}")))?;
        for (method, operation) in item.as_object().into_iter().flatten() {
            if !METHODS.contains(&&*method.to_lowercase()) {
                continue;
            }
            let (method, text) = (method.to_uppercase(), |key: &str| operation[key].as_str().map(str::trim));
            let source = format!("{file}: {method} {path}");
            let api = api(specification, item, operation).map_err(at(&source))?;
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

/// The parameters of the path and of the operation, with the request's body as `body`.
fn api(root: &Value, item: &Value, operation: &Value) -> Result<Api, String> {
    let (resolver, mut parameters) = (Resolver::new(root), Table::new());
    merge(&mut parameters, json!({"type": "object", "properties": {}, "required": []}));
    let listed = [item, operation].into_iter().flat_map(|owner| owner["parameters"].as_array().into_iter().flatten());
    for parameter in listed.chain(operation.get("requestBody")) {
        let parameter = resolver.target(parameter)?;
        let name = parameter["name"].as_str().unwrap_or("body");
        let mut schema = Table::new();
        merge(&mut schema, resolver.inline(schema_of(parameter))?);
        schema.extend(parameter.get("description").map(|text| ("description".into(), text.clone())));
        let is_required = parameter["required"] == true || parameter["required"] == "yes" || parameter["in"] == "path";
        let required = Vec::from_iter(is_required.then_some(name));
        merge(&mut parameters, json!({"properties": {name: schema}, "required": required}));
    }
    let mut responses = operation["responses"].as_object().into_iter().flatten();
    let success = responses.find(|response| response.0.starts_with('2')).map(|response| resolver.target(response.1));
    let returns = success.transpose()?.map(|response| resolver.inline(schema_of(response))).transpose()?;
    Ok(Api { example: None, parameters: parameters.into(), returns: returns.unwrap_or_default() })
}

/// Its own schema, or that of its JSON content, or that of its first content.
fn schema_of(owner: &Value) -> &Value {
    let mut contents = owner["content"].as_object().into_iter().flatten();
    let content = contents.clone().find(|content| content.0.contains("json")).or(contents.next());
    &content.map_or(owner, |content| content.1)["schema"]
}
