use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use super::*;
use crate::{CallForm, Place, Thinking};

const FORMS: [CallForm; 9] = {
    use CallForm::*;
    [Json, Parameters, Python, List, ClosedList, MistralList, MistralNamed, Bare, Channel]
};
const OPENINGS: [Place; 5] =
    [Place::Start, Place::Header, Place::Answer, Place::Thought(Thinking::Tags), Place::Thought(Thinking::Channel)];
#[rustfmt::skip]
const PARTS: &[&str] = &[
    "<think>", "</think>", "<tool_call>", "</tool_call>", "<function=weather>", "<parameter=zip>", "<parameter=days>",
    "</parameter>", "</function>", "[TOOL_CALLS]", "weather", "[ARGS]", "<function_calls>", "(", ")", "zip=", "'a'",
    "<|channel|>", "analysis", "final", " to=functions.weather", "<|message|>", "<|end|>", "<|start|>", "<|python_tag|>",
    r#"{"name": "weather", "arguments": "#, r#"{"zip": "é"}"#, "{", "}", "[", "]", ";", ",", "\"", "7", "é", " ", "\n", "<",
];

fn tools() -> Vec<Value> {
    let properties = json!({"zip": {"type": "string"}, "days": {"type": "integer"}, "more": {"type": "array"}});
    vec![json!({"type": "function", "function": {"name": "weather", "parameters": {"properties": properties}}})]
}

fn read(reply: &str) -> Value {
    let said = Reader { tools: Some(&tools()), ..Reader::default() }.read(reply);
    json!([said.thought, said.content, said.calls.iter().map(Call::values).collect::<Vec<_>>()])
}

/// The thought, the content, and each call's name and arguments.
fn in_pieces(opening: Place, text: &str, size: usize) -> (String, String, Vec<(String, String)>) {
    let mut reply = Unfolding::new(opening, &tools());
    let mut whole = (String::new(), String::new(), Vec::<(String, String)>::new());
    let characters = Vec::from_iter(text.chars());
    for piece in characters.chunks(size).map(String::from_iter).map(Some).chain([None]) {
        let more = reply.push(piece.as_deref().unwrap_or_default(), &[], piece.is_none());
        whole.0 += &more.thought;
        whole.1 += &more.content;
        for call in more.calls {
            whole.2.extend(call.name.map(|name| (name, String::new())));
            whole.2[call.index].1 += &call.arguments;
        }
    }
    whole
}

#[test]
fn other_ways_to_write_a_call_read_the_same() {
    let arguments = json!({"zip": "10115", "more": [true, null, {"a": "it's"}]});
    let python = r#"[True, None, {'a': "it's"}]"#;
    for reply in [
        format!(r#"<tool_call>{{"arguments": {arguments}, "name": "weather"}}</tool_call>"#),
        format!("<tool_call>{}", json!({"name": "weather", "arguments": arguments.to_string()})),
        format!("[TOOL_CALLS]weather[CALL_ID]a1b2c3d4e[ARGS]{arguments}"),
        format!(r#"<|python_tag|>{{"type": "function", "name": "weather", "parameters": {arguments}}}"#),
        format!(" to=functions.weather<|channel|>commentary json<|message|>{arguments}"),
        format!("<function_calls>weather(zip='10115', more={python})</function_calls>"),
        format!(
            "<tool_call><function=weather><parameter=zip>10115</parameter><parameter=more>\n{python}\n</parameter></function>"
        ),
    ] {
        assert_eq!(read(&reply), json!(["", "", [arguments]]), "{reply}");
    }
    assert_eq!(read(r#"<tool_call>{"name": "weather"}</tool_call>"#), json!(["", "", [{}]]));
}

#[test]
fn what_is_no_call_stays_in_the_content() {
    let cut = r#"<tool_call>{"name": "weather", "argum"#;
    for reply in [cut, r#"{"name": "Ada", "arguments": {}}"#, r#"{"name": "weather"}"#, r#"["</think>"]"#, "[]", "7"] {
        assert_eq!(read(reply), json!(["", reply, []]));
    }
    let call = r#"<tool_call>{"name": "weather"}</tool_call>"#;
    assert_eq!(
        read(&format!("Hm, {call}?</think>\nLooking.{call}")),
        json!([format!("Hm, {call}?"), "Looking.", [{}]])
    );
    assert_eq!(read("<think>Let me"), json!(["Let me", "", []]));
    let channels = "<|channel|>analysis<|message|>Easy.<|start|>assistant<|channel|>final<|message|>4";
    assert_eq!(read(channels), json!(["Easy.", "4", []]));
}

#[test]
fn a_mark_that_the_model_spelt_is_text() {
    let text = r#"<think>It has </think> in it.</think>It has <tool_call>{"name": "weather"}</tool_call>."#;
    let spelt_marks = &[text.find("</think>").unwrap(), text.find("<tool_call>").unwrap()];
    let said = Reader { opening: Place::Start, tools: Some(&tools()), spelt_marks }.read(text);
    assert_eq!(said.thought, "It has </think> in it.");
    assert_eq!(said.content, r#"It has <tool_call>{"name": "weather"}</tool_call>."#);
    assert_eq!(said.calls, []);
}

#[test]
fn an_unquoted_argument_has_the_type_that_its_schema_allows() {
    for (schema, text, wanted) in [
        (json!({"$ref": "#/$defs/Release"}), "3.10", json!("3.10")),
        (json!({"allOf": [{"$ref": "#/$defs/Release"}]}), "True", json!("True")),
        (json!({"enum": ["1", 2]}), "1", json!("1")),
        (json!({"enum": ["1", 2]}), "2", json!(2)),
        (json!({"const": "null"}), "null", json!("null")),
        (json!({"oneOf": [{"type": "string"}, {"type": "null"}]}), "None", json!(null)),
        (json!({"type": ["string", "array"]}), "[1]", json!([1])),
        (json!({"type": ["string", "integer"]}), "7", json!("7")),
        (json!({"$ref": "#/properties/x"}), "7", json!(7)),
        (json!({}), "\"quoted\"", json!("\"quoted\"")),
    ] {
        let parameters = json!({"properties": {"x": schema}, "$defs": {"Release": {"type": "string"}}});
        let tools = [json!({"name": "f", "parameters": parameters})];
        let reply = format!("<tool_call><function=f><parameter=x>\n{text}\n</parameter></function></tool_call>");
        let said = Reader { tools: Some(&tools), ..Reader::default() }.read(&reply);
        assert_eq!(said.calls[0].values()["x"], wanted, "{schema}");
    }
}

#[test]
fn arguments_come_as_they_are_written() {
    for form in FORMS.into_iter().filter(|&form| form != CallForm::Python) {
        let whole = form.write(&[json!({"name": "weather", "arguments": {"zip": "first second"}})]);
        let added = Unfolding::new(Place::Start, &tools()).push(&whole[..whole.find("second").unwrap()], &[], false);
        let arguments = r#"{"zip": "first "#.into();
        assert_eq!(added.calls, [CallPiece { index: 0, name: Some("weather".into()), arguments }], "{whole}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(0), cases: 4000, ..Default::default() })]

    #[test]
    fn what_is_written_in_any_form_is_read_back(
        form in select(&FORMS[..]),
        texts in vec(vec(select(PARTS), 0..6), 1..4),
        size in 1..9usize,
    ) {
        let texts: Vec<_> = texts.iter().map(|parts| parts.concat()).collect();
        // That form has no way to escape its own tags.
        let ends_early = regex::Regex::new(r"</parameter>\s*(<parameter=|</function>)").unwrap();
        prop_assume!(form != CallForm::Parameters || !texts.iter().any(|text| ends_early.is_match(text)));
        let arguments: Vec<_> = texts.iter().map(|text| json!({"zip": text, "days": 2, "more": [text, 1.5]})).collect();
        let calls: Vec<_> = arguments.iter().map(|own| json!({"name": "weather", "arguments": own})).collect();
        let reply = form.write(&calls);
        prop_assert_eq!(read(&reply), json!(["", "", arguments]));
        let streamed = in_pieces(Place::Start, &reply, size).2;
        let streamed: Vec<Value> = streamed.iter().map(|(_, text)| serde_json::from_str(text).unwrap()).collect();
        prop_assert_eq!(streamed, arguments);
    }

    #[test]
    fn the_pieces_add_up_to_the_whole(opening in select(&OPENINGS[..]), parts in vec(select(PARTS), 0..14), size in 1..6usize) {
        let text = parts.concat();
        let said = Reader { opening, tools: Some(&tools()), spelt_marks: &[] }.read(&text);
        let (thought, content, calls) = in_pieces(opening, &text, size);
        prop_assert_eq!((thought, content), (said.thought, said.content));
        let mut streamed = calls.into_iter();
        for call in said.calls {
            prop_assert!(streamed.any(|(name, arguments)| name == call.name && arguments == call.arguments));
        }
    }
}
