//! The client against a server on loopback, whose every reply a test writes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use branchwise_lm::{Constraint, Error, FinishReason, Message, Model, Prompt, Sampling};
use branchwise_remote::{ServerSettings, connect};
use serde_json::{Value, json};

struct Reply {
    status: u16,
    header: &'static str,
    body: String,
}

fn reply(status: u16, body: Value) -> Reply {
    Reply { status, header: "", body: body.to_string() }
}

fn said(text: &str) -> Reply {
    reply(200, json!({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}))
}

fn models(names: &[&str]) -> Reply {
    reply(200, json!({"data": names.iter().map(|name| json!({"id": name})).collect::<Vec<_>>()}))
}

/// Gives these replies in turn. The receiver gets the body of each request that has one.
fn serve(replies: Vec<Reply>) -> (ServerSettings, Receiver<Value>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut settings = ServerSettings::new(format!("http://{}/v1", listener.local_addr().unwrap()));
    settings.retries = 2;
    let (sender, requests) = channel();
    std::thread::spawn(move || {
        for Reply { status, header, body } in replies {
            let mut connection = BufReader::new(listener.accept().unwrap().0);
            let head: Vec<_> =
                (&mut connection).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            if let Some(length) = head.iter().find_map(|line| line.strip_prefix("content-length: ")) {
                let mut request = vec![0; length.parse().unwrap()];
                connection.read_exact(&mut request).unwrap();
                let _ = sender.send(serde_json::from_slice(&request).unwrap());
            }
            let head =
                format!("HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n{header}", body.len());
            write!(connection.get_mut(), "{head}\r\n{body}").unwrap();
        }
    });
    (settings, requests)
}

async fn model(name: &str, mut replies: Vec<Reply>) -> (Model, Receiver<Value>) {
    replies.insert(0, models(&[name]));
    let (settings, requests) = serve(replies);
    (connect(&settings).await.unwrap(), requests)
}

fn question() -> Prompt {
    vec![Message::new("user", "Which?")].into()
}

fn keeping_to(constraint: Constraint) -> Sampling {
    let mut sampling = Sampling::default();
    sampling.constraint = Some(constraint);
    sampling
}

#[tokio::test]
async fn one_of_several_models_must_be_named() {
    let (mut settings, _) = serve(vec![models(&["small", "large"]), models(&["small", "large"])]);
    let refusal = connect(&settings).await.err().unwrap().to_string();
    assert!(refusal.contains("small, large"), "{refusal}");
    settings.name = Some("large".into());
    assert_eq!(connect(&settings).await.unwrap().info().name, "large");
}

#[tokio::test]
async fn an_address_that_holds_a_secret_is_refused_without_repeating_it() {
    let (settings, _) = serve(vec![models(&["m"])]);
    for url in [settings.url.replace("//", "//me:hidden@"), format!("{}?key=hidden", settings.url)] {
        let refusal = connect(&ServerSettings::new(url)).await.err().unwrap().to_string();
        assert!(refusal.contains("BRANCHWISE_API_KEY") && !refusal.contains("hidden"), "{refusal}");
    }
}

#[tokio::test]
async fn what_may_pass_is_asked_again_with_the_same_seed() {
    let cut_short = Reply { status: 200, header: "", body: "{\"choices\": [".into() };
    let (model, requests) = model("m", vec![reply(503, json!({})), cut_short, said("This.")]).await;
    assert_eq!(model.generate(question(), &Sampling::default()).await.unwrap()[0].text, "This.");
    let requests: Vec<_> = requests.try_iter().collect();
    assert_eq!(requests, vec![requests[0].clone(); 3]);
}

#[tokio::test]
async fn a_refusal_and_a_long_wait_are_not_asked_again() {
    let come_back_tomorrow = Reply { header: "retry-after: 86400\r\n", ..reply(429, json!({"error": "spent"})) };
    let (model, requests) =
        model("m", vec![reply(400, json!({"error": {"message": "too long"}})), come_back_tomorrow]).await;
    let sampling = Sampling::default();
    let refused = model.generate(question(), &sampling).await;
    assert!(matches!(&refused, Err(Error::Request(cause)) if cause.contains("too long")), "{refused:?}");
    let spent = model.generate(question(), &sampling).await;
    assert!(matches!(&spent, Err(Error::Backend(cause)) if cause.contains("spent")), "{spent:?}");
    assert_eq!(requests.try_iter().count(), 2);
}

#[tokio::test]
async fn a_reply_that_was_broken_off_is_no_reply() {
    let ended = |reason| reply(200, json!({"choices": [{"message": {"content": "Th"}, "finish_reason": reason}]}));
    let (model, _) = model("m", vec![ended("abort"), ended("length")]).await;
    let completions = model.generate(question(), &Sampling::default()).await.unwrap();
    assert_eq!(completions[0].finish_reason, FinishReason::Length);
}

#[tokio::test]
async fn a_constraint_that_the_server_ignored_is_an_error() {
    let (model, _) = model("m", vec![said(r#"{"choice": "no"}"#), said("perhaps")]).await;
    let sampling = keeping_to(Constraint::Choices(vec!["yes".into(), "no".into()]));
    assert_eq!(model.generate(question(), &sampling).await.unwrap()[0].text, "no");
    let fault = model.generate(question(), &sampling).await.unwrap_err().to_string();
    assert!(fault.contains("did not keep to the constraint") && fault.contains("perhaps"), "{fault}");
}

#[tokio::test]
async fn only_a_closed_schema_is_sent_as_strict() {
    let open = json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]});
    let mut closed = open.clone();
    closed["additionalProperties"] = false.into();
    let (model, requests) = model("m", vec![said(r#"{"n": 1}"#), said(r#"{"n": 1}"#)]).await;
    for (schema, strict) in [(open, Value::Null), (closed, Value::Bool(true))] {
        model.generate(question(), &keeping_to(Constraint::JsonSchema(schema))).await.unwrap();
        assert_eq!(requests.recv().unwrap()["response_format"]["json_schema"]["strict"], strict);
    }
}

#[tokio::test]
async fn a_reasoning_model_is_sent_only_the_fields_that_it_takes() {
    for (name, is_reasoning) in [("o3-mini", true), ("gpt-5", true), ("gpt-5-chat-latest", false), ("olmo", false)] {
        let (model, requests) = model(name, vec![said("This.")]).await;
        model.generate(question(), &Sampling::default()).await.unwrap();
        let request = requests.recv().unwrap();
        assert_eq!(request.get("max_completion_tokens").is_some(), is_reasoning, "{name}");
        assert_eq!(request.get("temperature").is_none(), is_reasoning, "{name}");
    }
}

#[tokio::test]
async fn a_setting_that_it_could_not_honour_is_refused_before_any_request() {
    let (model, requests) = model("m", vec![said("This.")]).await;
    let mut sampling = Sampling::default();
    sampling.top_k = Some(3);
    let refusal = model.generate(question(), &sampling).await.unwrap_err().to_string();
    assert!(refusal.contains("top_k"), "{refusal}");
    assert_eq!(requests.try_iter().count(), 0);
}
