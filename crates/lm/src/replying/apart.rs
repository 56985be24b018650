//! Thoughts on a server that cannot go on with a reply, and so must be asked again.

use crate::{Completion, Error, FinishReason, Model, Prompt, Result, Sampling};

impl Model {
    /// The reply, or another with room for its thought and no stop string in it, if the thought has cost it its answer.
    pub(super) async fn with_answer(
        &self,
        prompt: &Prompt,
        sampling: &Sampling,
        sample: usize,
        first: Completion,
    ) -> Result<Completion> {
        let said = first.read(None);
        let is_blank = said.content.trim().is_empty();
        let is_cut = first.finish_reason == FinishReason::Length;
        // Some servers hide the thought.
        let has_thought = !said.thought.is_empty() || is_cut && is_blank;
        let lacked_room = is_cut && sampling.thinking_tokens.is_some();
        let was_stopped = !is_cut && is_blank && !sampling.stop.is_empty();
        if !has_thought || !lacked_room && !was_stopped {
            return Ok(first);
        }
        let mut roomy = sampling.for_sample(sample, usize::MAX);
        roomy.max_tokens = roomy.max_tokens.saturating_add(sampling.thinking_tokens.unwrap_or(0));
        roomy.stop.clear();
        let mut reply = match self.generate_once(prompt.clone(), &roomy).await {
            // Its context has no such room.
            Err(Error::Request(_)) => return Ok(first),
            replies => replies?.remove(0),
        };
        let said = reply.read(None);
        if !said.place.is_thought() {
            let answer = reply.text[said.answer_start.saturating_sub(reply.thought.len())..].trim_start();
            reply.cut_at_stop_from(reply.text.len() - answer.len(), &sampling.stop);
        }
        Ok(reply)
    }
}
