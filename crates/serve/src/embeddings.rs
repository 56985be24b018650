//! `/v1/embeddings`.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use branchwise_lm::EmbedAs;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::fault::json_response;
use crate::queue::Body;
use crate::request::Several;
use crate::{Fault, Result, Shared};

#[derive(Deserialize)]
struct Request {
    model: Option<String>,
    input: Input,
    encoding_format: Option<Encoding>,
    dimensions: Option<usize>,
    input_type: Option<InputType>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a text or a list of texts; token ids would be those of another tokenizer")]
enum Input {
    Texts(Several<String>),
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Encoding {
    Float,
    Base64,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum InputType {
    Query,
    Document,
}

pub(crate) async fn embed(State(service): Shared, body: Body) -> Result<Response> {
    let Request { model, input: Input::Texts(input), encoding_format, dimensions, input_type } = body.read()?;
    let missing = || Fault::new(StatusCode::NOT_FOUND, "this server was started without --embedder");
    let (name, embedder) = service.offer.embedder.as_ref().ok_or_else(missing)?;
    let texts = input.into_vec();
    if let Some(other) = model.filter(|model| model != name) {
        return Err(Fault::no_model(&other, name));
    } else if dimensions.is_some_and(|asked| asked != embedder.info().dimensions) {
        return Err(Fault::of("dimensions", format!("this embedder has {}", embedder.info().dimensions)));
    } else if texts.is_empty() {
        return Err(Fault::of("input", "there must be at least one text"));
    }
    let _ticket = service.queue.admit(body, texts.len())?;
    if let Some(index) = texts.iter().position(|text| embedder.parts(text).len() > 1) {
        let cause = format!("text {index} is longer than the embedder takes: split it");
        return Err(Fault::of("input", cause).with_code("context_length_exceeded"));
    }
    let tokens: usize = texts.iter().map(|text| embedder.count_tokens(text)).sum();
    let role = if input_type == Some(InputType::Query) { EmbedAs::Query } else { EmbedAs::Document };
    let entry = |(index, vector): (usize, Vec<f32>)| {
        let embedding: Value = if encoding_format == Some(Encoding::Base64) {
            BASE64_STANDARD.encode(Vec::from_iter(vector.iter().flat_map(|value| value.to_le_bytes()))).into()
        } else {
            vector.into()
        };
        json!({"object": "embedding", "index": index, "embedding": embedding})
    };
    let data: Value = embedder.embed(texts, role).await?.into_iter().enumerate().map(entry).collect();
    let usage = json!({"prompt_tokens": tokens, "total_tokens": tokens});
    Ok(json_response(&json!({"object": "list", "data": data, "model": name, "usage": usage})))
}
