//! What a node has been offered already.

use std::collections::HashSet;

use crate::ToolCall;

#[derive(Default)]
pub(super) struct Offers {
    /// Each reply's calls, as one text.
    replies: HashSet<String>,
    /// Those of the replies that have one call.
    pub(super) calls: Vec<ToolCall>,
}

impl Offers {
    /// Whether a reply with these calls is new.
    pub(super) fn insert(&mut self, calls: &[ToolCall]) -> bool {
        let is_new = self.replies.insert(calls.iter().map(ToolCall::to_string).collect());
        if is_new && let [call] = calls {
            self.calls.push(call.clone());
        }
        is_new
    }
}
