//! What a command that ran has to say.

/// As its exit status.
#[derive(Clone, Copy)]
pub(crate) enum Verdict {
    Yes = 0,
    No = 1,
}
