//! Learns a format by having the template print small conversations, and seeing what comes through.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::description::{Feature, Format, ToolPlace};
use crate::Message;
use crate::marks::{CallForm, Thinking};

const THOUGHT_KEYS: [&str; 2] = ["reasoning_content", "thinking"];
const TOOL_KEYS: [&str; 2] = ["tools", "functions"];
const TOOL: &str = "probed_tool";
const ARGUMENT: &str = "probed_argument";

static MARK_SHAPE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"<[^\s<>=]+>|\[/?[A-Z][A-Z_]+\]").expect("a valid pattern"));

enum Question {
    Prints(Feature),
    /// Whether it differs from the probe before it.
    PrintsApart(Feature),
    TakesTools(ToolPlace),
    TakesThoughtAs(&'static str),
    /// Only the marks in it matter.
    WithoutThinking,
}

/// A conversation for the template to print as it is.
pub struct Probe {
    /// The conversation. The assistant's turn is opened after it.
    pub messages: Vec<Message>,
    question: Question,
    /// What must come through.
    wanted: Vec<String>,
}

fn text_of(role: &str, number: usize) -> String {
    format!("Probe{number}{role}")
}

fn says(role: &str, number: usize) -> Message {
    Message::new(role, text_of(role, number))
}

fn calls(ids: &[&str], words: &str) -> Message {
    let call = |id: &&str| {
        let function = json!({"name": TOOL, "arguments": {ARGUMENT: format!("Value{id}")}});
        json!({"id": id, "type": "function", "function": function})
    };
    Message::new("assistant", words).with("tool_calls", ids.iter().map(call).collect::<Value>())
}

fn result(id: &str) -> Message {
    Message::new("tool", format!("Result{id}")).with("tool_call_id", id).with("name", TOOL)
}

fn tool(description: Option<&str>) -> Value {
    let mut argument = json!({"type": "string"});
    let mut function = json!({"name": TOOL});
    if let Some(description) = description {
        argument["description"] = description.into();
        function["description"] = description.into();
    }
    function["parameters"] = json!({"type": "object", "properties": {ARGUMENT: argument}, "required": [ARGUMENT]});
    json!({"type": "function", "function": function})
}

impl Probe {
    /// It asks for the text of every turn, and for the arguments of every call.
    fn new(question: Question, messages: Vec<Message>) -> Self {
        let words = messages.iter().map(|message| message.content.as_str());
        let arguments = messages.iter().flat_map(Message::calls).map(|call| &call["function"]["arguments"][ARGUMENT]);
        let wanted = words.chain(arguments.filter_map(Value::as_str)).map(str::to_owned).collect();
        Self { messages, question, wanted }
    }

    fn with_tools(question: Question, mut messages: Vec<Message>) -> Self {
        messages[0].tools = vec![tool(Some("It probes."))];
        Self::new(question, messages)
    }

    fn wanting(self, only: &str) -> Self {
        Self { wanted: vec![only.into()], ..self }
    }

    /// All that [`Format::learn`] needs.
    pub fn all() -> Vec<Self> {
        use Feature::*;
        use Question::*;
        let [first, second, long] = ["aaaaaaaa1", "aaaaaaaa2", "call_aaaaaaaaaaaa3"];
        let system = |number| says("system", number);
        let user = |number| says("user", number);
        let assistant = |number| says("assistant", number);
        let round = |said: Message, id| vec![user(1), said, result(id)];
        let words = text_of("assistant", 1);
        let thoughtful = calls(&[first], &words).with(THOUGHT_KEYS[0], "Hm.").with(THOUGHT_KEYS[1], "Hm.");
        let as_words = Message::new("user", result(first).content);
        let mut unthinking = user(1);
        unthinking.template_variables.insert("enable_thinking".into(), false.into());
        let mut undescribed = user(1);
        undescribed.tools = vec![tool(None)];

        let mut probes = vec![
            Self::new(WithoutThinking, vec![unthinking]),
            Self::new(Prints(System), vec![system(1), user(1)]),
            Self::new(Prints(SeveralSystems), vec![system(1), system(2), user(1), assistant(1), system(3), user(2)]),
            Self::new(Prints(LateSystem), vec![user(1), assistant(1), system(1), user(2)]),
            Self::new(Prints(RepeatedRoles), vec![user(1), user(2), assistant(1), assistant(2), user(3)]),
            Self::new(Prints(LooseResults), vec![user(1), assistant(1), result(first), assistant(2), user(2)]),
            Self::new(PrintsApart(ResultsApart), vec![user(1), assistant(1), as_words, assistant(2), user(2)]),
            Self::new(Prints(ToolsWithoutDescription), vec![undescribed]),
            Self::with_tools(Prints(Calls), round(calls(&[first], ""), first)),
            Self::with_tools(Prints(LongIds), round(calls(&[long], ""), long)),
            Self::with_tools(Prints(WordsBesideCalls), round(calls(&[first], &words), first)),
            Self::with_tools(Prints(WordsBesideThought), round(thoughtful, first)),
            Self::with_tools(
                Prints(SeveralCalls),
                vec![user(1), calls(&[first, second], ""), result(first), result(second)],
            ),
            Self::with_tools(Prints(SystemBeforeResults), vec![system(1), user(1), calls(&[first], ""), result(first)]),
            Self::with_tools(TakesTools(ToolPlace::Variable), vec![user(1)]).wanting(TOOL),
        ];
        for key in TOOL_KEYS {
            let offering = system(1).with(key, json!([tool(None)]).to_string());
            probes.push(Self::new(TakesTools(ToolPlace::SystemKey(key.into())), vec![offering, user(1)]).wanting(TOOL));
        }
        for key in THOUGHT_KEYS {
            let thought = text_of("thought", 1);
            let said = calls(&[first], "").with(key, &*thought);
            probes.push(Self::with_tools(TakesThoughtAs(key), round(said, first)).wanting(&thought));
        }
        probes
    }
}

impl Format {
    /// From each probe with what the template printed for it, which is `None` if it refused. `in_vocabulary` has the
    /// ways of thinking for which the tokenizer has a [token](Thinking::token).
    pub fn learn(printed: Vec<(Probe, Option<String>)>, in_vocabulary: &[Thinking]) -> Self {
        let mut format = Self { tools: ToolPlace::Nowhere, ..Self::default() };
        let mut all = String::new();
        let mut before = None;
        for (Probe { question, wanted, .. }, text) in printed {
            let came_through = text.as_ref().is_some_and(|text| wanted.iter().all(|part| text.contains(part)));
            match question {
                Question::Prints(feature) if !came_through => format.dropped.push(feature),
                Question::PrintsApart(feature) if text == before => format.dropped.push(feature),
                Question::TakesTools(place) if came_through && !format.takes_tools() => format.tools = place,
                Question::TakesThoughtAs(key) if came_through && format.thought_key.is_none() => {
                    format.thought_key = Some(key.into());
                }
                _ => {}
            }
            all.extend(text.clone());
            before = text;
        }
        let is_shown = |thinking: &Thinking| all.contains(thinking.opens());
        format.thinking = Thinking::ALL.into_iter().find(is_shown).or(in_vocabulary.first().copied());
        let is_bare = all.contains(&format!(r#""parameters": {{"{ARGUMENT}""#));
        format.calls = CallForm::shown_in(&all).or(is_bare.then_some(CallForm::Bare)).unwrap_or_default();
        format.marks = MARK_SHAPE.find_iter(&all).map(|mark| mark.as_str().to_owned()).collect();
        format.marks.sort();
        format.marks.dedup();
        format
    }

    /// Whether its template is known to have a place for tools.
    pub fn takes_tools(&self) -> bool {
        matches!(self.tools, ToolPlace::Variable | ToolPlace::SystemKey(_))
    }
}
