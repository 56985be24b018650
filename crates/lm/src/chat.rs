//! The turns of a conversation, and the tools that it offers.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// One turn of a conversation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// Usually `system`, `user`, `assistant` or `tool`.
    pub role: String,
    /// What was said.
    pub content: String,
    /// Its other keys, as in OpenAI's API: `tool_calls`, `tool_call_id`, `name` or `reasoning_content`.
    #[serde(flatten)]
    pub fields: Map<String, Value>,
    /// In a conversation's first message, the tools that the assistant may call, defined as in OpenAI's API.
    #[serde(skip)]
    pub tools: Vec<Value>,
    /// In a conversation's first message, further variables for the chat template, such as `enable_thinking`.
    #[serde(skip)]
    pub template_variables: Map<String, Value>,
}

impl Message {
    /// A message from `role`.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self {
            role: role.into(),
            content: content.into(),
            fields: Map::new(),
            tools: Vec::new(),
            template_variables: Map::new(),
        }
    }

    /// The turns before a final one of the assistant's, and what that says so far. A turn that calls tools is over.
    pub fn split_open_turn(messages: &[Self]) -> (&[Self], &str) {
        match messages.split_last() {
            Some((last, earlier)) if last.role == "assistant" && last.calls().is_empty() => (earlier, &last.content),
            _ => (messages, ""),
        }
    }

    /// This with one more of its other keys.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.fields.insert(key.into(), value.into());
        self
    }

    /// Its `tool_calls`.
    pub fn calls(&self) -> &[Value] {
        self.fields.get("tool_calls").and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    fn functions(&mut self) -> impl Iterator<Item = &mut Value> {
        let calls = self.fields.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten();
        calls.filter_map(|call| call.get_mut("function")).filter(|function| function.is_object())
    }

    /// Makes each call's arguments an object, which is how chat templates take them.
    pub(crate) fn parse_arguments(&mut self) {
        for function in self.functions() {
            function["arguments"] = arguments_of(function);
        }
    }

    /// `messages` and any `tools`, as a chat template's variables.
    pub fn for_template(messages: &[Self]) -> Value {
        match messages.first() {
            Some(first) if !first.tools.is_empty() => json!({"messages": messages, "tools": first.tools}),
            _ => json!({"messages": messages}),
        }
    }

    /// The same for a server, which takes a call's arguments as JSON text, and the template's other variables apart.
    pub fn for_server(messages: &[Self]) -> Value {
        let mut messages = messages.to_vec();
        for function in messages.iter_mut().flat_map(Self::functions) {
            if !function["arguments"].is_string() {
                function["arguments"] = arguments_of(function).to_string().into();
            }
        }
        let mut body = Self::for_template(&messages);
        if let Some(first) = messages.first().filter(|first| !first.template_variables.is_empty()) {
            body["chat_template_kwargs"] = first.template_variables.clone().into();
        }
        body
    }

    /// Its content for a reader, with the tools that it offers before it and its other keys after it.
    pub(crate) fn spelt(&self) -> String {
        let tools = (!self.tools.is_empty()).then(|| format!("{}\n", json!({"tools": self.tools})));
        let fields = (!self.fields.is_empty()).then(|| format!("\n{}", json!(self.fields)));
        tools.unwrap_or_default() + &self.content + &fields.unwrap_or_default()
    }
}

/// The name and the rest of a tool or a call, which may be given with or without OpenAI's wrapping.
pub(crate) fn function_of(wrapped: &Value) -> &Value {
    wrapped.get("function").unwrap_or(wrapped)
}

/// A call's arguments, parsed if they are JSON text.
pub(crate) fn arguments_of(function: &Value) -> Value {
    match &function["arguments"] {
        Value::Null => json!({}),
        Value::String(text) if text.trim().is_empty() => json!({}),
        Value::String(text) => serde_json::from_str(text).unwrap_or_else(|_| json!(text)),
        parsed => parsed.clone(),
    }
}

/// An id for the call that this text stands for. Mistral's templates take only nine letters or digits.
pub fn call_id(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..9].into()
}

/// Serialises a conversation together with what only its first message holds.
pub(crate) mod whole {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use serde_json::{Map, Value};

    use super::Message;

    pub(crate) fn serialize<S: Serializer>(messages: &[Message], serializer: S) -> Result<S::Ok, S::Error> {
        (messages, messages.first().map(|first| (&first.tools, &first.template_variables))).serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Message>, D::Error> {
        type OfFirst = Option<(Vec<Value>, Map<String, Value>)>;
        let (mut messages, of_first): (Vec<Message>, OfFirst) = Deserialize::deserialize(deserializer)?;
        if let Some((first, own)) = messages.first_mut().zip(of_first) {
            (first.tools, first.template_variables) = own;
        }
        Ok(messages)
    }
}
