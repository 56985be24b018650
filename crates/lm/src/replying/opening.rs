//! Where a prompt leaves the model, and whether it goes on to think.

use crate::marks::Thinking;
use crate::{Completion, Message, Model, Place, Prompt, Reader, Result, Sampling};

/// No mark that opens a thought takes more.
const OPENING_TOKENS: usize = 8;

impl Model {
    /// Where in its turn a prompt leaves the model: some templates open a thought, and some close one.
    pub async fn opening(&self, prompt: &Prompt) -> Result<Place> {
        let after = |opening: Place, text: &str| match opening {
            Place::Unknown => Place::Unknown,
            _ => Reader { opening, ..Reader::default() }.read_so_far(text).place,
        };
        Ok(match prompt {
            Prompt::Chat(messages) => {
                let (earlier, begun) = Message::split_open_turn(messages);
                after(self.backend.opening(earlier).await?, begun)
            }
            Prompt::Continued(start, written) => after(Box::pin(self.opening(start)).await?, &written.text),
            Prompt::Text(text) => Place::at_end_of(text),
            Prompt::Tokens(_) => Place::Start,
        })
    }

    /// A [conversation](Self::conversation) whose answer is begun for the model, which then does not think.
    pub async fn begin_answer(&self, mut messages: Vec<Message>, begun: &str) -> Result<Prompt> {
        let opening = self.opening(&self.conversation(messages.clone())).await?;
        messages.push(Message::new("assistant", opening.way_to_answer() + begun));
        Ok(self.conversation(messages))
    }

    /// The start of the model's likeliest reply, if that opens a thought.
    pub(super) async fn opened_thought(&self, prompt: &Prompt, opening: Place) -> Result<Option<Completion>> {
        let stop = Thinking::ALL.map(|thinking| thinking.opens().to_owned());
        for max_tokens in [1, OPENING_TOKENS] {
            let sampling = Sampling { max_tokens, stop: stop.to_vec(), ..Sampling::default() };
            let start = self.generate_once(prompt.clone(), &sampling).await?.remove(0);
            let place = Reader { opening, ..Reader::default() }.read_so_far(&start.written().text).place;
            if place.is_thought() {
                return Ok(Some(start));
            } else if place != opening || start.has_ended_by_itself() {
                break;
            }
        }
        Ok(None)
    }
}
