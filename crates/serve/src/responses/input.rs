//! A response's input and tools, as a chat's messages and tools.

use branchwise_lm::Message;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::conversation::{Content, message};
use crate::{Fault, Result};

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a text, or a list of items")]
pub(super) enum Input {
    Text(String),
    Items(Vec<serde_json::Map<String, Value>>),
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item {
    Message { role: String, content: Option<Content> },
    Reasoning { content: Option<Content>, summary: Option<Content> },
    FunctionCall { call_id: String, name: String, arguments: String },
    FunctionCallOutput { call_id: String, output: Content },
}

impl Input {
    /// A thought, the words after it and its calls are several items, and one turn.
    pub(super) fn into_messages(self, instructions: Option<String>) -> Result<Vec<Message>> {
        let mut turns = Vec::from_iter(instructions.map(|text| Message::new("system", text)));
        let items = match self {
            Self::Text(text) => return Ok([turns, vec![Message::new("user", text)]].concat()),
            Self::Items(items) => items,
        };
        for (index, mut item) in items.into_iter().enumerate() {
            item.entry("type").or_insert("message".into());
            let item =
                serde_json::from_value(item.into()).map_err(|cause| Fault::of(&format!("input[{index}]"), cause))?;
            let open_turn = turns.last_mut().filter(|last| last.role == "assistant");
            match (item, open_turn) {
                (Item::Message { role, content }, Some(turn)) if role == "assistant" && turn.content.is_empty() => {
                    turn.content = content.map(Content::into_text).unwrap_or_default();
                }
                (Item::Message { role, content }, _) => turns.push(message(&role, content)),
                (Item::Reasoning { content, summary }, _) => {
                    let mut texts = [content, summary].into_iter().flatten().map(Content::into_text);
                    if let Some(thought) = texts.find(|text| !text.is_empty()) {
                        turns.push(Message::new("assistant", "").with("reasoning_content", thought));
                    }
                }
                (Item::FunctionCall { call_id, name, arguments }, _) => {
                    let call =
                        json!({"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}});
                    let turn = turns.pop_if(|last| last.role == "assistant").unwrap_or(Message::new("assistant", ""));
                    let calls = [turn.calls(), &[call]].concat();
                    turns.push(turn.with("tool_calls", calls));
                }
                (Item::FunctionCallOutput { call_id, output }, _) => {
                    turns.push(Message::new("tool", output.into_text()).with("tool_call_id", call_id));
                }
            }
        }
        Ok(turns)
    }
}

pub(super) fn as_chat_tool(mut tool: Value) -> Result<Value> {
    match tool.as_object_mut() {
        Some(keys) if keys.get("type") == Some(&json!("function")) => {
            keys.retain(|key, value| key != "type" && !value.is_null())
        }
        _ => return Err(Fault::of("tools", format!("only functions are supported, not the type {}", tool["type"]))),
    }
    Ok(json!({"type": "function", "function": tool}))
}
