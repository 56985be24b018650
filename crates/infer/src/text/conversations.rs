//! Conversations as text from which the template has dropped nothing, and in which data spells no mark.

use std::sync::Arc;

use branchwise_lm::{Format, Message, Probe, Result, Shield, Thinking};

use super::chat::ChatTemplate;
use super::tokenizer::Tokenizer;

pub(crate) struct Conversations {
    template: ChatTemplate,
    pub(crate) format: Arc<Format>,
    pub(crate) shield: Shield,
}

impl Conversations {
    pub(crate) fn new(template: ChatTemplate, tokenizer: &Tokenizer) -> Result<Self> {
        let print = |probe: Probe| {
            let text = template.render(&probe.messages, true).ok();
            (probe, text)
        };
        let has_token = |thinking: &Thinking| tokenizer.added().any(|(text, _)| text.starts_with(thinking.token()));
        let in_vocabulary: Vec<_> = Thinking::ALL.into_iter().filter(has_token).collect();
        let format = Format::learn(Probe::all().into_iter().map(print).collect(), &in_vocabulary);
        let special = tokenizer.added().filter(|(_, is_special)| *is_special).map(|(text, _)| text);
        let shield = Shield::new(special.chain(format.marks.iter().map(String::as_str)))?;
        Ok(Self { template, format: Arc::new(format), shield })
    }

    /// The text from which the assistant goes on writing. What it has written so far never goes through the
    /// template, which might trim it, drop its reasoning or put an empty thought before it.
    pub(crate) fn render_open(&self, messages: &[Message]) -> Result<String> {
        let (earlier, begun) = Message::split_open_turn(messages);
        Ok(self.render(earlier, true)? + begun)
    }

    /// The text has guards, which the tokenizer takes out.
    pub(crate) fn render(&self, messages: &[Message], add_generation_prompt: bool) -> Result<String> {
        let guarded = self.shield.guard(messages);
        // Without a template, its own error says more.
        let fitted = if self.template.is_usable() { self.format.fit(guarded)? } else { guarded };
        let text = self.template.render(&fitted, add_generation_prompt)?;
        Format::check_printed(&fitted, &text)?;
        Ok(text)
    }
}
