//! Replies in the form of every template that `trl` ships for our families are read back unchanged.

use std::path::Path;

use branchwise_lm::{CallForm, GUARD, Message, Place, Unfolding};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Map, Value, json};

use super::{ChatTemplate, Conversations, Tokenizer};

const FAMILIES: &str = r"^(qwen|llama|gemma3?[._]|gptoss|mistral|olmo|phi|smollm|deepseek_r1|tinyllama)";
const ENDS_OF_TURNS: [&str; 7] =
    ["<|im_end|>", "</s>", "<|eot_id|>", "<|call|>", "<|return|>", "<end_of_turn>", "<｜end▁of▁sentence｜>"];
#[rustfmt::skip]
const PARTS: &[&str] = &[
    "word", "é猫", "7", " ", "\n", "\"", "'", "\\", "{", "}", "True", "<think>", "</think>", "[/THINK]", "<tool_call>",
    "</tool_call>", "<|im_end|>", "</s>", "<|end|>", "<|channel|>", "<|start|>", "[TOOL_CALLS]", "</function_calls>",
];

fn templates() -> Vec<(String, Conversations)> {
    let libraries = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.venv/lib").read_dir().unwrap();
    let folder = libraries.flatten().next().unwrap().path().join("site-packages/trl/chat_templates");
    let is_ours = regex::Regex::new(FAMILIES).unwrap();
    let tokens = json!({"bos_token": "<s>", "eos_token": "</s>"});
    let mut all = Vec::new();
    for file in folder.read_dir().expect("`make .venv/.dev` installs trl").flatten() {
        let name = file.file_name().into_string().unwrap();
        if is_ours.is_match(&name) {
            let source = std::fs::read_to_string(file.path()).ok();
            let template = ChatTemplate::new(source, &tokens, &Map::new(), jiff::civil::date(2026, 1, 1));
            all.push((name, Conversations::new(template, &Tokenizer::of_bytes().unwrap()).unwrap()));
        }
    }
    all
}

fn tools() -> Vec<Value> {
    let typed = |name: &str| json!({"type": name, "description": "An argument."});
    let properties =
        json!({"text": typed("string"), "count": typed("integer"), "flag": typed("boolean"), "more": typed("object")});
    let parameters = json!({"type": "object", "properties": properties});
    vec![json!({"type": "function", "function": {"name": "note", "description": "Notes.", "parameters": parameters}})]
}

/// Where the template leaves the model, and the turn as the model would have to write it, with the shield's guards.
fn reply_of(conversations: &Conversations, question: &Message, turn: Message) -> (Place, String) {
    let prompt = conversations.render(std::slice::from_ref(question), true).unwrap();
    let whole = conversations.render(&[question.clone(), turn], false).unwrap();
    // Some templates leave a thought, or an empty one, out of a finished turn.
    let prompt = if whole.starts_with(&prompt) { &prompt } else { &prompt[..prompt.rfind("<think>").unwrap()] };
    let reply = whole.strip_prefix(prompt).unwrap();
    let ends_turn = (conversations.format.calls != CallForm::Channel).then_some("<|end|>");
    let end = ENDS_OF_TURNS.into_iter().chain(ends_turn).filter_map(|mark| reply.find(mark)).min();
    (Place::at_end_of(prompt), reply[..end.unwrap_or(reply.len())].into())
}

/// The thought, the content and the calls' arguments. A guard shows that the model spelt the mark in letters.
fn read_in_pieces(opening: Place, guarded: &str, size: usize) -> (String, String, Vec<Value>) {
    let mut text = String::new();
    let mut spelt_marks = Vec::new();
    for part in guarded.split(&*GUARD) {
        spelt_marks.extend(text.len().checked_sub(1));
        text += part;
    }
    let mut reply = Unfolding::new(opening, &tools());
    reply.push("", &spelt_marks, false);
    let mut thought = String::new();
    let mut content = String::new();
    let mut arguments = Vec::<String>::new();
    let pieces: Vec<_> = Vec::from_iter(text.chars()).chunks(size).map(String::from_iter).collect();
    for (index, piece) in pieces.iter().enumerate() {
        let added = reply.push(piece, &[], index + 1 == pieces.len());
        thought += &added.thought;
        content += &added.content;
        for call in added.calls {
            arguments.resize(call.index + 1, String::new());
            arguments[call.index] += &call.arguments;
        }
    }
    (thought, content.trim().into(), arguments.iter().map(|text| serde_json::from_str(text).unwrap()).collect())
}

#[test]
fn a_reply_in_any_templates_form_is_read_back_whole_or_in_pieces() {
    let templates = templates();
    assert!(templates.len() > 100, "only {} templates were found", templates.len());
    let text = || vec(select(PARTS), 0..6).prop_map(|parts| format!("<{}>", parts.concat()));
    let arguments = (text(), any::<i32>(), any::<bool>(), text()).prop_map(|(text, count, flag, inner)| {
        json!({"text": text, "count": count, "flag": flag, "more": {"list": [inner, 1.5, null, flag]}})
    });
    let config = ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(0), cases: 24, ..Default::default() };
    proptest!(config, |(thought in text(), words in text(), arguments in vec(arguments, 0..4), size in 1..7usize)| {
        for (name, conversations) in &templates {
            let format = &conversations.format;
            let most_calls = match format.calls {
                _ if !format.takes_tools() => 0,
                CallForm::Bare | CallForm::Channel => 1,
                _ => usize::MAX,
            };
            let arguments: Vec<_> = arguments.iter().take(most_calls).cloned().collect();
            let mut question = Message::new("user", "Go on.");
            question.tools = if format.takes_tools() { tools() } else { Vec::new() };
            let call = |own| json!({"id": "a1", "type": "function", "function": {"name": "note", "arguments": own}});
            let words = if arguments.is_empty() { format!("Words {words}") } else { String::new() };
            let turn = Message::new("assistant", conversations.shield.guard_text(&words))
                .with("reasoning_content", format!("Thought {thought}"))
                .with("tool_calls", arguments.iter().map(call).collect::<Value>());
            let (opening, reply) = reply_of(conversations, &question, turn);
            let thought = if reply.contains("Thought") { format!("Thought {thought}") } else { String::new() };
            let wanted = (thought, words, arguments);
            for size in [size, usize::MAX] {
                prop_assert_eq!(&read_in_pieces(opening, &reply, size), &wanted, "{}: {}", name, reply);
            }
        }
    });
}
