//! A response's items as they grow, and the events that tell of it.

use serde_json::{Value, json};

use crate::Fault;
use crate::conversation::{Growth, new_call_id};
use crate::writing::Usage;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Thought,
    Words,
    Call,
}

impl Kind {
    /// The start of the names of its text's events.
    fn event(self) -> &'static str {
        match self {
            Self::Thought => "reasoning_text",
            Self::Words => "output_text",
            Self::Call => "function_call_arguments",
        }
    }

    /// The one part of its content.
    fn part(self, text: &str) -> Option<Value> {
        match self {
            Self::Thought => Some(json!({"type": "reasoning_text", "text": text})),
            Self::Words => Some(json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []})),
            Self::Call => None,
        }
    }
}

/// The item that is being written.
struct Open {
    kind: Kind,
    item: Value,
    text: String,
}

pub(super) struct Output {
    pub(super) response: Value,
    items: Vec<Value>,
    open: Option<Open>,
    /// `None` if no events are wanted.
    events: Option<Vec<Value>>,
    event_count: usize,
}

impl Output {
    pub(super) fn new(response: Value, streams: bool) -> Self {
        let mut output =
            Self { response, items: Vec::new(), open: None, events: streams.then(Vec::new), event_count: 0 };
        output.tell_of_response("created");
        output.tell_of_response("in_progress");
        output
    }

    pub(super) fn take_events(&mut self) -> Vec<Value> {
        self.events.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub(super) fn add(&mut self, Growth { part, added }: Growth) {
        for (kind, text) in [(Kind::Thought, added.thought), (Kind::Words, added.content)] {
            if !text.is_empty() {
                if self.open.as_ref().is_none_or(|open| open.kind != kind) {
                    self.begin(kind, "");
                }
                self.write(&text);
            }
        }
        for call in added.calls {
            if let Some(name) = call.name {
                self.begin(Kind::Call, &name);
            }
            self.write(&call.arguments);
        }
        if let Some(finish) = part.finish {
            if let Some(search) = part.search {
                self.response["search"] = search;
            }
            self.finish(finish == "stop", part.usage);
        }
    }

    pub(super) fn fail(&mut self, fault: &Fault) {
        self.response["error"] = json!({"code": "server_error", "message": fault.body()["error"]["message"]});
        self.end_as("failed");
    }

    fn finish(&mut self, is_whole: bool, usage: Usage) {
        if is_whole && self.open.as_ref().is_none_or(|open| open.kind == Kind::Thought) {
            self.begin(Kind::Words, "");
        } else if !is_whole {
            self.response["incomplete_details"] = json!({"reason": "max_output_tokens"});
        }
        self.response["usage"] = json!({
            "input_tokens": usage.prompt, "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
            "output_tokens": usage.completion, "output_tokens_details": {"reasoning_tokens": usage.reasoning},
            "total_tokens": usage.prompt + usage.completion,
        });
        self.end_as(if is_whole { "completed" } else { "incomplete" });
    }

    fn end_as(&mut self, status: &str) {
        self.close(if status == "completed" { status } else { "incomplete" });
        self.response["output"] = std::mem::take(&mut self.items).into();
        self.response["status"] = status.into();
        self.tell_of_response(status);
    }

    /// `name` is a call's.
    fn begin(&mut self, kind: Kind, name: &str) {
        self.close("completed");
        let (prefix, mut item) = match kind {
            Kind::Thought => ("rs", json!({"type": "reasoning", "summary": [], "content": []})),
            Kind::Words => ("msg", json!({"type": "message", "role": "assistant", "content": []})),
            Kind::Call => {
                ("fc", json!({"type": "function_call", "call_id": new_call_id(), "name": name, "arguments": ""}))
            }
        };
        item["id"] = format!("{prefix}_{:032x}", rand::random::<u128>()).into();
        item["status"] = "in_progress".into();
        self.tell("output_item.added", json!({"output_index": self.items.len(), "item": item}));
        let open = Open { kind, item, text: String::new() };
        if let Some(part) = kind.part("") {
            self.tell_of(&open, "content_part.added", json!({"part": part}));
        }
        self.open = Some(open);
    }

    fn write(&mut self, text: &str) {
        let Some(mut open) = self.open.take() else { return };
        open.text += text;
        self.tell_of(&open, &format!("{}.delta", open.kind.event()), json!({"delta": text}));
        self.open = Some(open);
    }

    fn close(&mut self, status: &str) {
        let Some(mut open) = self.open.take() else { return };
        let done = format!("{}.done", open.kind.event());
        if let Some(part) = open.kind.part(&open.text) {
            self.tell_of(&open, &done, json!({"text": open.text}));
            self.tell_of(&open, "content_part.done", json!({"part": part}));
            open.item["content"] = json!([part]);
        } else {
            self.tell_of(&open, &done, json!({"name": open.item["name"], "arguments": open.text}));
            open.item["arguments"] = open.text.into();
        }
        open.item["status"] = status.into();
        self.tell("output_item.done", json!({"output_index": self.items.len(), "item": open.item}));
        self.items.push(open.item);
    }

    fn tell_of(&mut self, open: &Open, name: &str, mut event: Value) {
        event["item_id"] = open.item["id"].clone();
        event["output_index"] = self.items.len().into();
        if open.kind != Kind::Call {
            event["content_index"] = 0.into();
        }
        if name.starts_with(Kind::Words.event()) {
            event["logprobs"] = json!([]);
        }
        self.tell(name, event);
    }

    fn tell_of_response(&mut self, name: &str) {
        self.tell(name, json!({"response": self.response}));
    }

    fn tell(&mut self, name: &str, mut event: Value) {
        event["type"] = format!("response.{name}").into();
        event["sequence_number"] = self.event_count.into();
        self.event_count += 1;
        if let Some(events) = &mut self.events {
            events.push(event);
        }
    }
}
