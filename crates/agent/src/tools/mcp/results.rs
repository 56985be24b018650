//! A tool's result as the text that the model sees.

use serde_json::{Value, json};

/// Every part of it: its blocks, and its structured content unless those repeat that.
pub(super) fn text_of(result: &Value) -> String {
    let mut parts: Vec<_> = result["content"].as_array().into_iter().flatten().map(text_of_block).collect();
    let structured = &result["structuredContent"];
    if !structured.is_null() && !is_repeated(structured, &parts) {
        parts.push(structured.to_string());
    }
    parts.join("\n")
}

fn text_of_block(block: &Value) -> String {
    let about = |source: &Value| {
        let known = ["uri", "name", "description", "mimeType"].into_iter().filter_map(|key| source[key].as_str());
        known.collect::<Vec<_>>().join(", ")
    };
    let resource = &block["resource"];
    match (block["type"].as_str().unwrap_or("content"), block["text"].as_str(), resource["text"].as_str()) {
        (_, Some(text), _) => text.into(),
        (_, _, Some(text)) => format!("[resource: {}]\n{text}", about(resource)),
        ("resource", ..) => format!("[a resource that is not text: {}]", about(resource)),
        ("resource_link", ..) => format!("[link: {}]", about(block)),
        (kind, ..) => format!("[{kind} that is not text: {}]", about(block)),
    }
}

/// The Python SDK wraps what is no object in `result`, and gives each item of a list a block of its own.
fn is_repeated(structured: &Value, parts: &[String]) -> bool {
    let says = |part: &String, value: &Value| {
        value == part || serde_json::from_str::<Value>(part).is_ok_and(|read| read == *value)
    };
    let is_said = |value: &Value| parts.iter().any(|part| says(part, value));
    let inner = &structured["result"];
    let is_listed = inner.as_array().is_some_and(|items| {
        !items.is_empty() && items.len() == parts.len() && parts.iter().zip(items).all(|(part, item)| says(part, item))
    });
    is_said(structured) || *structured == json!({"result": inner}) && (is_said(inner) || is_listed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_is_shown_once() {
        let text = |text: &str| json!({"type": "text", "text": text});
        for (content, structured, shown) in [
            (json!([text("2 rows")]), json!({"rows": 2}), "2 rows\n{\"rows\":2}"),
            (json!([text("{ \"rows\": 2 }")]), json!({"rows": 2}), "{ \"rows\": 2 }"),
            (json!([text("a"), text("5")]), json!({"result": ["a", 5]}), "a\n5"),
            (json!([]), json!({"result": []}), "{\"result\":[]}"),
            (json!([{"type": "resource_link", "uri": "s://a", "name": "a"}]), json!(null), "[link: s://a, a]"),
            (
                json!([{"type": "resource", "resource": {"uri": "s://a", "text": "b"}}]),
                json!(null),
                "[resource: s://a]\nb",
            ),
            (
                json!([{"type": "image", "data": "", "mimeType": "image/png"}]),
                json!(null),
                "[image that is not text: image/png]",
            ),
        ] {
            assert_eq!(text_of(&json!({"content": content, "structuredContent": structured})), shown);
        }
    }
}
