//! Following completions as they are written, and ending them early.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::channel::mpsc::unbounded;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};

use crate::{Chosen, Completion, Model, Observer, Prompt, Result, Sampling};

/// The next piece of one completion. The texts of its pieces add up to its text.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Piece {
    /// Which of the request's completions it is of.
    pub sample: usize,
    /// More of its [`thought`](Completion::thought), which comes before any text.
    pub thought: String,
    /// Those of its [`spelt_marks`](Completion::spelt_marks) that are newly known.
    pub spelt_marks: Vec<usize>,
    /// Whole characters, and none that may yet turn out to begin a stop string.
    pub text: String,
    /// The token that was chosen. The last piece has none.
    pub chosen: Option<Chosen>,
    /// In the last piece, the whole completion.
    pub completion: Option<Completion>,
}

/// Ends the completions of a stream early.
#[derive(Clone)]
pub struct Ender(Arc<[AtomicBool]>);

impl Ender {
    /// Ends this completion after the token that is being chosen. Its last piece still comes.
    pub fn end(&self, sample: usize) {
        self.0.get(sample).inspect(|flag| flag.store(true, Relaxed));
    }
}

enum Event {
    Chosen(Chosen),
    Done(Result<Vec<Completion>>),
}

/// One completion's text on its way to the reader.
#[derive(Clone, Default)]
struct Outgoing {
    /// The start of a character.
    bytes: Vec<u8>,
    held: String,
    sent_bytes: usize,
    received_bytes: usize,
}

impl Outgoing {
    fn release(&mut self, bytes: &[u8], stops: &[String]) -> String {
        self.bytes.extend(bytes);
        self.received_bytes += bytes.len();
        // A stop string after which the model goes on did not count.
        let passed = stops.iter().filter_map(|stop| Some(self.held.rfind(stop)? + stop.len())).max().unwrap_or(0);
        let is_unfinished = |tail: &&[u8]| str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let unfinished =
            self.bytes.utf8_chunks().last().map(|chunk| chunk.invalid()).filter(is_unfinished).map_or(0, <[u8]>::len);
        let whole: Vec<_> = self.bytes.drain(..self.bytes.len() - unfinished).collect();
        self.held += &String::from_utf8_lossy(&whole);
        let may_stop = |rest: &str| stops.iter().any(|stop| stop.starts_with(rest) || rest.starts_with(stop));
        let end = self
            .held
            .char_indices()
            .map(|(at, _)| at)
            .find(|&at| at >= passed && may_stop(&self.held[at..]))
            .unwrap_or(self.held.len());
        self.sent_bytes += end;
        self.held.drain(..end).collect()
    }

    fn rest_of(&self, whole: &str) -> String {
        whole.get(self.sent_bytes..).unwrap_or_default().into()
    }
}

impl Model {
    /// Like [`generate`](Self::generate), piece by piece. The last pieces come once all completions have ended.
    /// Dropping the stream cancels the work. A server's completion comes as one piece.
    pub fn stream(&self, prompt: Prompt, mut sampling: Sampling) -> Result<(BoxStream<'static, Result<Piece>>, Ender)> {
        sampling.check()?;
        let ender = Ender((0..sampling.n).map(|_| AtomicBool::new(false)).collect());
        let (sender, events) = unbounded();
        let flags = ender.0.clone();
        let tokens = sender.clone();
        sampling.observer = Some(Observer::new(move |chosen| {
            let is_ended = flags[chosen.sample].load(Relaxed);
            let _ = tokens.unbounded_send(Event::Chosen(chosen));
            if is_ended { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        }));
        let stops: Vec<_> = sampling.stop.iter().chain(&sampling.step).cloned().collect();
        let model = self.clone();
        let mut texts = vec![Outgoing::default(); sampling.n];
        let mut thoughts = texts.clone();
        let work = async move {
            let _ = sender.unbounded_send(Event::Done(model.generate(prompt, &sampling).await));
            sender.close_channel();
            Vec::new()
        };
        let pieces = events.map(move |event| match event {
            Event::Chosen(chosen) => {
                let sample = chosen.sample;
                let mut piece = Piece { sample, ..Piece::default() };
                if chosen.is_apart {
                    piece.thought = thoughts[sample].release(&chosen.bytes, &[]);
                } else {
                    piece.text = texts[sample].release(&chosen.bytes, &stops);
                }
                let end = thoughts[sample].received_bytes + texts[sample].received_bytes;
                piece.spelt_marks = chosen.spelt_marks.iter().map(|before| end.saturating_sub(*before)).collect();
                vec![Ok(Piece { chosen: Some(chosen), ..piece })]
            }
            Event::Done(Err(error)) => vec![Err(error)],
            Event::Done(Ok(completions)) => {
                let last_piece = |(sample, completion): (usize, Completion)| {
                    let thought = thoughts[sample].rest_of(&completion.thought);
                    let text = texts[sample].rest_of(&completion.text);
                    Ok(Piece { sample, thought, text, completion: Some(completion), ..Piece::default() })
                };
                completions.into_iter().enumerate().map(last_piece).collect()
            }
        });
        Ok((stream::select(pieces, work.into_stream()).flat_map(stream::iter).boxed(), ender))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn what_is_released_is_the_start_of_the_final_text(text in "[abé€]{0,20}", stop in "[abé]{1,3}", size in 1..4usize) {
            let mut outgoing = Outgoing::default();
            let stops = [stop];
            let whole = text.split(&stops[0]).next().unwrap();
            // The model's last token is the one that completes the stop string.
            let tokens = text.as_bytes().chunks(size).take((whole.len() + stops[0].len()).div_ceil(size));
            let released: String = tokens.map(|bytes| outgoing.release(bytes, &stops)).collect();
            prop_assert!(whole.starts_with(&released) && whole.len() - released.len() < stops[0].len());
        }
    }
}
