//! Takes a reply apart. Of a reply that is still being written, it gives only what no further text can change.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::calls::Scan;
use super::said::{Halt, Said};
use crate::marks::{CallForm, MARK, MARKS, Thinking, channel, without_partial};
use crate::{Completion, Place};

/// What is known of a reply beside its text.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reader<'a> {
    /// Where its prompt ended.
    pub opening: Place,
    /// The tools on offer, as in OpenAI's API. With `None`, a call is content.
    pub tools: Option<&'a [Value]>,
    /// See [`Completion::spelt_marks`].
    pub spelt_marks: &'a [usize],
}

impl Completion {
    /// Its thought, what it says and, if `tools` are given, its calls.
    pub fn read(&self, tools: Option<&[Value]>) -> Said {
        Reader { opening: self.opening, tools, spelt_marks: &self.spelt_marks }.read(&self.whole_text())
    }
}

impl Reader<'_> {
    /// Reads a reply that has ended.
    pub fn read(&self, text: &str) -> Said {
        self.read_as(text, true)
    }

    /// Reads the start of a reply.
    pub fn read_so_far(&self, text: &str) -> Said {
        self.read_as(without_partial(text, &MARKS), false)
    }

    fn read_as(&self, text: &str, is_whole: bool) -> Said {
        let mut said = Said { place: self.opening, ..Said::default() };
        let start = text.trim_start();
        let may_begin_header = self.opening == Place::Header && channel::RECIPIENT.starts_with(start);
        if !is_whole && (start.is_empty() || may_begin_header) {
            return said;
        }
        if self.has_channels(text) {
            self.read_channels(text, is_whole, &mut said);
        } else if self.read_thought(text, &mut said) {
            said.place = Place::Answer;
            self.read_answer(text, is_whole, &mut said);
        }
        said.thought = said.thought.trim().into();
        if said.answer_start > 0 || self.tools.is_some() && self.opening != Place::Answer {
            said.content = said.content.trim().into();
        } else if self.tools.is_some() {
            said.content.truncate(said.content.trim_end().len());
        }
        said
    }

    /// The first mark from a byte on that `meaning` knows: its meaning, where it starts and where it ends.
    fn find<T>(&self, text: &str, from: usize, meaning: impl Fn(&str) -> Option<T>) -> Option<(T, usize, usize)> {
        let marks = MARK.find_iter(&text[from..]).filter(|mark| !self.is_spelt(from + mark.start()));
        marks.into_iter().find_map(|mark| Some((meaning(mark.as_str())?, from + mark.start(), from + mark.end())))
    }

    fn is_spelt(&self, at: usize) -> bool {
        self.spelt_marks.binary_search(&at).is_ok()
    }

    /// Where a mark ends that has only white space before it.
    fn leading(&self, text: &str, mark: &str) -> Option<usize> {
        let at = text.len() - text.trim_start().len();
        (text[at..].starts_with(mark) && !self.is_spelt(at)).then_some(at + mark.len())
    }

    /// Whether the answer has begun.
    fn read_thought(&self, text: &str, said: &mut Said) -> bool {
        let opened = |thinking: Thinking| Some((thinking, self.leading(text, thinking.opens())?));
        let (thinking, start) = match (self.opening, Thinking::ALL.into_iter().find_map(opened)) {
            (Place::Answer, _) => return true,
            (_, Some(opened)) => opened,
            (Place::Thought(thinking), None) => (thinking, 0),
            (Place::Unknown, None) => return self.read_unopened_thought(text, said),
            (_, None) => return true,
        };
        said.thinking = Some(thinking);
        said.place = Place::Thought(thinking);
        let closed = self.find(text, start, |mark| (mark == thinking.closes()).then_some(()));
        let (end, answer_start) = closed.map_or((text.len(), 0), |((), end, after)| (end, after));
        said.thought = text[start..end].into();
        said.answer_start = answer_start;
        closed.is_some()
    }

    /// A closing mark outside JSON and calls shows that the prompt had opened a thought.
    fn read_unopened_thought(&self, text: &str, said: &mut Said) -> bool {
        let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
        let after_json = if matches!(values.next(), Some(Ok(_))) { values.byte_offset() } else { 0 };
        let mut at = Scan::new(text, 0, self.tools.unwrap_or_default(), true).block(None).unwrap_or(after_json);
        while let Some((mark, start, end)) = self.find(text, at, |mark| Some(mark.to_owned())) {
            let closes = |thinking: &Thinking| *thinking != Thinking::Channel && thinking.closes() == mark;
            if let Some(thinking) = Thinking::ALL.into_iter().find(closes) {
                said.thinking = Some(thinking);
                said.thought = text[..start].into();
                said.answer_start = end;
                break;
            }
            let calls = call_opened_by(&mark).and_then(|form| Scan::new(text, end, &[], true).block(Some(form)).ok());
            at = calls.unwrap_or(end);
        }
        true
    }

    fn read_answer(&self, text: &str, is_whole: bool, said: &mut Said) {
        let mut at = said.answer_start;
        let Some(tools) = self.tools else { return said.content = text[at..].into() };
        // An answer may begin with a call that has no mark.
        let mut next = Some((None, at, at));
        while let Some((form, start, end)) = next {
            said.content += &text[at..start];
            let mut scan = Scan::new(text, end, tools, is_whole);
            let outcome = scan.block(form);
            said.calls.append(&mut scan.calls);
            at = match outcome {
                Ok(after) => after,
                Err(Halt::Unfinished) if !is_whole => {
                    let is_call = |arguments: &str| form.is_some() || !arguments.is_empty();
                    return said.begun = scan.begun.filter(|call| is_call(&call.arguments));
                }
                Err(halt) => {
                    said.has_broken_call |= form.is_some();
                    let is_cut_off = halt == Halt::Unfinished && form.is_some();
                    let kept = if is_cut_off { text.len() } else { end };
                    said.content += &text[start..kept];
                    kept
                }
            };
            next = self.find(text, at, |mark| call_opened_by(mark).map(Some));
        }
        said.content += &text[at..];
    }

    fn has_channels(&self, text: &str) -> bool {
        let begins_with = |mark| self.leading(text, mark).is_some();
        match self.opening {
            Place::Thought(thinking) => thinking == Thinking::Channel,
            Place::Between => true,
            Place::Answer => false,
            Place::Start => begins_with(channel::CHANNEL) || begins_with(channel::START),
            Place::Header | Place::Unknown => {
                [channel::CHANNEL, channel::START, channel::RECIPIENT].into_iter().any(begins_with)
            }
        }
    }

    /// The format of gpt-oss: messages whose headers name a channel, and for a call a recipient.
    fn read_channels(&self, text: &str, is_whole: bool, said: &mut Said) {
        said.thinking = Some(Thinking::Channel);
        let next_body = |at: usize| {
            let ((), start, end) = self.find(text, at, |mark| (mark == channel::MESSAGE).then_some(()))?;
            Some((&text[at..start], end))
        };
        let mut next = if self.opening.is_thought() { Some((channel::ANALYSIS, 0)) } else { next_body(0) };
        while let Some((header, start)) = next {
            let after_recipient = header.split_once(channel::RECIPIENT).map(|(_, rest)| rest);
            let recipient = after_recipient.and_then(|rest| rest.split([' ', '<']).next());
            let is_thought = recipient.is_none() && header.contains(channel::ANALYSIS);
            said.place = if is_thought { Place::Thought(Thinking::Channel) } else { Place::Answer };
            if !is_thought && said.answer_start == 0 {
                said.answer_start = start;
            }
            if let Some((name, tools)) = recipient.zip(self.tools) {
                let mut scan = Scan::new(text, start, tools, is_whole);
                match scan.arguments_of(name) {
                    Ok(end) => {
                        said.calls.append(&mut scan.calls);
                        next = next_body(end);
                        continue;
                    }
                    Err(Halt::Unfinished) if !is_whole => return said.begun = scan.begun,
                    Err(_) => said.has_broken_call = true,
                }
            }
            let ending = self.find(text, start, |mark| [channel::END, channel::START].contains(&mark).then_some(()));
            let end = ending.map_or(text.len(), |((), end, _)| end);
            let part = if is_thought { &mut said.thought } else { &mut said.content };
            part.extend(["\n", &text[start..end]]);
            if is_thought && ending.is_some() {
                said.place = Place::Between;
            }
            next = next_body(end);
        }
    }
}

fn call_opened_by(mark: &str) -> Option<CallForm> {
    CallForm::MARKED.into_iter().find(|form| form.opens() == mark)
}
