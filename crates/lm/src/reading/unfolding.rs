//! Reads a reply while it is being written. Nothing that it hands out is taken back.

use std::sync::Arc;

use serde_json::Value;

use super::reader::Reader;
use super::said::Call;
use crate::Place;

/// A reply is read again once it has grown by this part of its length, so that a long one takes linear time.
const GROWTH: usize = 1000;

/// What a message has gained.
#[derive(Debug, Default, PartialEq)]
pub struct Addition {
    /// More of its thinking.
    pub thought: String,
    /// More of what it says.
    pub content: String,
    /// More of its calls. One that turns out to be malformed or cut off stays unfinished, and also comes as content.
    pub calls: Vec<CallPiece>,
}

/// More of one call.
#[derive(Debug, PartialEq)]
pub struct CallPiece {
    /// Which of the reply's calls it is of.
    pub index: usize,
    /// In a call's first piece, the tool's name.
    pub name: Option<String>,
    /// More of the JSON text of its arguments.
    pub arguments: String,
}

/// A reply so far.
#[derive(Clone, Default)]
pub struct Unfolding {
    opening: Place,
    tools: Option<Arc<[Value]>>,
    text: String,
    spelt_marks: Vec<usize>,
    read_bytes: usize,
    thought_bytes: usize,
    content_bytes: usize,
    /// Where each call that has been handed out begins.
    call_starts: Vec<usize>,
    /// Of the last of those.
    argument_bytes: usize,
}

impl Unfolding {
    /// For a prompt that ends at `opening`. Without tools, a call is content.
    pub fn new(opening: Place, tools: &[Value]) -> Self {
        Self { opening, tools: (!tools.is_empty()).then(|| tools.into()), ..Self::default() }
    }

    /// Takes the reply's next text in, with the [spelt marks](crate::Completion::spelt_marks) that are newly known.
    pub fn push(&mut self, text: &str, spelt_marks: &[usize], is_last: bool) -> Addition {
        self.text += text;
        self.spelt_marks.extend(spelt_marks);
        if !is_last && self.text.len() - self.read_bytes < self.text.len() / GROWTH {
            return Addition::default();
        }
        self.read_bytes = self.text.len();
        let said = if is_last { self.reader().read(&self.text) } else { self.reader().read_so_far(&self.text) };
        Addition {
            thought: unsent(&said.thought, &mut self.thought_bytes),
            content: unsent(&said.content, &mut self.content_bytes),
            calls: said.calls.into_iter().chain(said.begun).filter_map(|call| self.piece_of(call)).collect(),
        }
    }

    /// How many bytes of the text so far belong to its thinking, with the marks.
    pub fn thinking_bytes(&self) -> usize {
        let said = self.reader().read(&self.text);
        if matches!(said.place, Place::Thought(_) | Place::Between) { self.text.len() } else { said.answer_start }
    }

    fn reader(&self) -> Reader<'_> {
        Reader { opening: self.opening, tools: self.tools.as_deref(), spelt_marks: &self.spelt_marks }
    }

    fn piece_of(&mut self, call: Call) -> Option<CallPiece> {
        let latest = self.call_starts.last().copied();
        if Some(call.at) < latest {
            return None;
        }
        let is_new = Some(call.at) > latest;
        if is_new {
            self.call_starts.push(call.at);
            self.argument_bytes = 0;
        }
        let arguments = unsent(&call.arguments, &mut self.argument_bytes);
        let index = self.call_starts.len() - 1;
        (is_new || !arguments.is_empty()).then(|| CallPiece { index, name: is_new.then_some(call.name), arguments })
    }
}

fn unsent(whole: &str, sent: &mut usize) -> String {
    let new = whole.get(*sent..).unwrap_or_default().to_owned();
    *sent += new.len();
    new
}
