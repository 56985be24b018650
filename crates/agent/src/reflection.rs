//! Lessons from failures, which all branches of a search share.

use branchwise_lm::Sampling;
use parking_lot::Mutex;

const THINKING_TOKENS: usize = 1024;

/// A bounded list of reflections. A failure is reflected on only when the next proposal is about to be made.
#[derive(Debug)]
pub struct Reflections {
    most: usize,
    /// The latest failure that has not been reflected on, with its place in the tree.
    failure: Mutex<Option<(usize, String)>>,
    written: tokio::sync::Mutex<Vec<String>>,
}

impl Reflections {
    /// Room for `most` of them.
    pub fn new(most: usize) -> Self {
        Self { most, failure: Mutex::default(), written: tokio::sync::Mutex::default() }
    }

    /// Notes what was tried at a node and how it failed. Of several, the last node's is kept, whichever ended first.
    pub fn note_failure(&self, node: usize, account: String) {
        let mut failure = self.failure.lock();
        *failure = failure.take().max(Some((node, account)));
    }

    /// The reflections so far. If a failure waits and there is room, `write` first answers a question about it.
    pub async fn current<E, F: Future<Output = Result<String, E>>>(
        &self,
        write: impl FnOnce(String, Sampling) -> F,
    ) -> Result<Vec<String>, E> {
        let mut written = self.written.lock().await;
        let failure = self.failure.lock().take().filter(|_| written.len() < self.most);
        if let Some((_, account)) = failure {
            let mut sampling = Sampling::default();
            sampling.max_tokens = 80;
            sampling.thinking_tokens = Some(THINKING_TOKENS);
            sampling.stop = vec!["\n\n".into(), "```".into()];
            let question =
                format!("{account}\n\nIn one or two sentences, say why this failed and what to do differently.");
            written.push(write(question, sampling).await?.trim().to_owned());
        }
        Ok(written.clone())
    }
}
