//! The border between a prompt and what follows it, which a token may span.

use branchwise_lm::{Constraint, Continuation, Error, Prompt, Result, Token};

use super::Frontend;
use crate::text::Healing;

impl Frontend {
    /// Each continuation's whole sequence, and where its scored tokens start.
    pub(super) fn scored_sequences(
        &self,
        prompt: &Prompt,
        continuations: &[Continuation],
    ) -> Result<Vec<(Vec<Token>, usize)>> {
        let text = self.text_of(prompt)?;
        let stem = text.as_ref().map(|text| self.encode_text(prompt, text.trim_end_matches(' '))).transpose()?;
        let sequence = |continuation: &Continuation| {
            let appended = |tail: &[Token]| self.tokens_of(prompt).map(|head| ([&head, tail].concat(), head.len()));
            match (continuation, text.as_ref().zip(stem.as_ref())) {
                (Continuation::Text(tail), Some((text, stem))) => {
                    let tokens = self.encode_text(prompt, &format!("{text}{tail}"))?;
                    let start = tokens.iter().zip(stem).take_while(|(a, b)| a == b).count();
                    Ok((tokens, start))
                }
                (Continuation::Text(tail), None) => appended(&self.vocabulary.tokenizer.encode_sequel(tail)?),
                (Continuation::Tokens(tail), _) => appended(tail),
                (other, _) => Err(Error::Request(format!("cannot score {other:?}"))),
            }
        };
        continuations.iter().map(sequence).collect()
    }

    /// The last tokens of a text prompt that the constrained text may merge with: its trailing spaces, or a part
    /// of a word. They are taken off the prompt, and the constraint makes the model write them again.
    pub(super) fn healing(&self, prompt: &Prompt, tokens: &[Token], constraint: &Constraint) -> Result<Healing> {
        if matches!(constraint, Constraint::Calls(_)) {
            return Ok(Healing::default());
        }
        let Some(text) = self.text_of(prompt)?.filter(|text| !text.ends_with('\n') && tokens.len() > 1) else {
            return Ok(Healing::default());
        };
        if !text.ends_with(' ') {
            return self.grammars()?.healing_of_word(tokens[tokens.len() - 1], constraint);
        }
        let stem = self.encode_text(prompt, text.trim_end_matches(' '))?;
        let kept = tokens.iter().zip(&stem).take_while(|(a, b)| a == b).count().max(1);
        let text = self.vocabulary.tokenizer.decode(&tokens[kept..]);
        Ok(Healing { tokens: tokens[kept..].to_vec(), text, too_short: Vec::new() })
    }
}
