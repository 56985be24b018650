//! Reading a reward model: its head, or two labels at each marker.

use branchwise_lm::{Error, Prompt, Result, Reward, RewardOptions, Tally, Token};

use super::{Frontend, values};
use crate::families::HeadKind;
use crate::model::Ask;
use crate::text::Tokenizer;

impl Frontend {
    pub(super) async fn judge(&self, prompt: Prompt, options: &RewardOptions, tally: &Tally) -> Result<Vec<Reward>> {
        let asks = match (&options.labels, self.vocabulary.head) {
            (Some([good, bad]), _) => {
                self.need_vocabulary_head()?;
                vec![Ask::Logprob(self.label_token(bad)?), Ask::Logprob(self.label_token(good)?)]
            }
            (None, HeadKind::Vocabulary) => {
                return Err(Error::Request(format!(
                    "{} has no reward head: give its good and bad `labels`",
                    self.info.name
                )));
            }
            (None, _) => vec![Ask::Logits],
        };
        let text = match &prompt {
            // A reward model judges a finished conversation.
            Prompt::Chat(messages) => Some(self.vocabulary.chat.render(messages, false)?),
            _ => self.text_of(&prompt)?,
        };
        let tokens = match (text, options.marker.as_deref()) {
            (Some(text), Some(marker)) if !marker.is_empty() => self.encode_marked(&prompt, &text, marker)?,
            (Some(text), _) => self.encode_text(&prompt, &text)?,
            (None, _) => self.tokens_of(&prompt)?,
        };
        // transformers reads a sequence's head at its last token that is not padding.
        let is_padding = |token: &Token| options.labels.is_none() && Some(*token) == self.vocabulary.pad_token;
        let positions = match &options.marker {
            Some(marker) => self.marked_positions(&tokens, marker)?,
            None => vec![tokens.iter().rposition(|token| !is_padding(token)).unwrap_or(0)],
        };
        let questions = positions.iter().flat_map(|&at| asks.iter().map(move |ask| (at, ask.clone()))).collect();
        let answers = self.read_one((tokens, questions), tally).await?;
        Ok(answers.chunks(asks.len()).map(|answers| Reward::new(values(answers.to_vec()))).collect())
    }

    /// Each marker has tokens of its own, as in the model's training, and merges with no text beside it.
    fn encode_marked(&self, prompt: &Prompt, text: &str, marker: &str) -> Result<Vec<Token>> {
        let tokenizer = &self.vocabulary.tokenizer;
        let text = text.replace(&self.vocabulary.chat.shield.guard_text(marker), marker);
        if tokenizer.added().any(|(added, _)| added == marker) {
            return self.encode_text(prompt, &text);
        }
        Tokenizer::check_length(&text)?;
        let marker_tokens = tokenizer.encode_sequel(marker)?;
        let mut steps = text.split(marker);
        let mut tokens = self.encode_text(prompt, steps.next().unwrap_or_default())?;
        for step in steps {
            tokens.extend(&marker_tokens);
            tokens.extend(tokenizer.encode_sequel(step)?);
        }
        Ok(tokens)
    }

    /// The position of the token that ends each occurrence of `marker`.
    fn marked_positions(&self, tokens: &[Token], marker: &str) -> Result<Vec<usize>> {
        let (mut text, mut positions, mut searched) = (Vec::new(), Vec::new(), 0);
        for (position, &token) in tokens.iter().enumerate().filter(|_| !marker.is_empty()) {
            text.extend(self.vocabulary.tokenizer.spelling(token).0);
            while let Some(at) =
                text[searched..].windows(marker.len()).position(|window: &[u8]| window == marker.as_bytes())
            {
                searched += at + marker.len();
                positions.push(position);
            }
            searched = searched.max(text.len().saturating_sub(marker.len()));
        }
        if positions.is_empty() {
            return Err(Error::Request(format!("the marker {marker:?} does not occur in the prompt")));
        }
        Ok(positions)
    }

    fn label_token(&self, label: &str) -> Result<Token> {
        match self.vocabulary.tokenizer.encode(label)?[..] {
            [token] => self.check_ids(&[token]).map(|()| token),
            ref tokens => {
                Err(Error::Request(format!("the label {label:?} must be one token, but is {}", tokens.len())))
            }
        }
    }
}
