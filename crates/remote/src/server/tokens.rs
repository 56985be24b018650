//! Prompts as token ids, by the server's own template and tokenizer.

use std::sync::Arc;

use branchwise_lm::{Error, Format, GUARD, Message, Place, Probe, Prompt, Result, Shield, Thinking, Token};
use futures::future::try_join_all;

use super::{Server, Template};
use crate::dialect::Rendered;
use crate::plain::with_data_defused;

/// Put before a piece from the middle of a text, so that the tokenizer does not treat it as a start.
const ANCHOR: &str = "a\n";

impl Server {
    pub(super) async fn tokens(&self, prompt: &Prompt) -> Result<Vec<Token>> {
        match prompt {
            Prompt::Text(text) => self.call(self.dialect()?.tokenize(text, true)).await,
            Prompt::Tokens(tokens) => Ok(tokens.clone()),
            Prompt::Continued(start, written) => Ok(written.after(Box::pin(self.tokens(start)).await?)),
            Prompt::Chat(messages) => self.tokens_of_chat(messages).await,
            other => Err(Error::Request(format!("{other:?} is not supported"))),
        }
    }

    async fn tokens_of_chat(&self, messages: &[Message]) -> Result<Vec<Token>> {
        let dialect = self.dialect()?;
        // The server's own way to continue a turn would put it through the template.
        let (earlier, begun) = Message::split_open_turn(messages);
        let turns = self.fitted(earlier).await?;
        let has_guards = Message::for_server(&turns).to_string().contains(&*GUARD);
        let rendered = self.call(dialect.render(&turns)).await?;
        let adds_start = matches!(rendered, Rendered::Text(_));
        let text = match rendered {
            Rendered::Tokens(tokens) if !has_guards => return Ok([tokens, self.sequel(begun).await?].concat()),
            rendered => self.text_of(rendered).await? + begun,
        };
        // Each guard stands within a mark, whose halves are thus tokenised apart.
        let mut parts = text.split(&*GUARD);
        let first = self.call(dialect.tokenize(parts.next().unwrap_or_default(), adds_start)).await?;
        Ok([first, try_join_all(parts.map(|part| self.sequel(part))).await?.concat()].concat())
    }

    /// The tokens of a text that follows others: without the space that SentencePiece puts before a start.
    pub(super) async fn sequel(&self, text: &str) -> Result<Vec<Token>> {
        if text.is_empty() {
            return Ok(Vec::new());
        }
        let dialect = self.dialect()?;
        let anchor = self.anchor.get_or_try_init(|| self.call(dialect.tokenize(ANCHOR, false))).await?;
        let anchored = self.call(dialect.tokenize(&format!("{ANCHOR}{text}"), false)).await?;
        match anchored.strip_prefix(&anchor[..]) {
            Some(tokens) => Ok(tokens.to_vec()),
            None => self.call(dialect.tokenize(text, false)).await,
        }
    }

    pub(super) async fn opening_after(&self, turns: &[Message]) -> Result<Place> {
        if self.template().await?.shield.is_none() {
            return Ok(Place::Start);
        }
        let rendered = self.call(self.dialect()?.render(&self.fitted(turns).await?)).await?;
        Ok(Place::at_end_of(&self.text_of(rendered).await?))
    }

    async fn fitted(&self, turns: &[Message]) -> Result<Vec<Message>> {
        let Template { format, shield } = self.template().await?;
        match shield {
            Some(shield) => format.fit(shield.guard(turns)),
            None => Ok(with_data_defused(turns)),
        }
    }

    async fn text_of(&self, rendered: Rendered) -> Result<String> {
        match rendered {
            Rendered::Text(text) => Ok(text),
            Rendered::Tokens(tokens) => self.call(self.dialect()?.detokenize(&tokens)).await,
        }
    }

    /// It is learnt when the first conversation comes.
    pub(super) async fn template(&self) -> Result<&Template> {
        self.template.get_or_try_init(|| self.learn_template()).await
    }

    async fn learn_template(&self) -> Result<Template> {
        let plain = self.call(self.dialect()?.render(&[Message::new("user", "?")])).await?;
        if unless_refused(self.text_of(plain).await)?.is_none() {
            tracing::warn!("{} has no /detokenize, so what its chat template drops goes unnoticed", self.http.root);
            return Ok(Template { format: Arc::default(), shield: None });
        }
        let printed = try_join_all(Probe::all().into_iter().map(|probe| self.print(probe))).await?;
        let mut in_vocabulary = Vec::new();
        for thinking in Thinking::ALL {
            if self.sequel(thinking.token()).await?.len() == 1 {
                in_vocabulary.push(thinking);
            }
        }
        let format = Format::learn(printed, &in_vocabulary);
        let shield = Shield::new(format.marks.iter().map(String::as_str))?;
        Ok(Template { format: Arc::new(format), shield: Some(shield) })
    }

    async fn print(&self, probe: Probe) -> Result<(Probe, Option<String>)> {
        let dialect = self.dialect()?;
        let call = self.addressed(dialect.render(&probe.messages));
        let rendered = if dialect.refuses_with_server_error() {
            self.http.once(call.path, &call.body).await.and_then(|reply| (call.read)(&reply))
        } else {
            unless_refused(self.http.ask(call.path, Some(&call.body), call.read).await)?
        };
        let Some(rendered) = rendered else { return Ok((probe, None)) };
        Ok((probe, Some(self.text_of(rendered).await?)))
    }
}

fn unless_refused<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Request(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}
