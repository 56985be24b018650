//! The index's errors as a task's.

use branchwise_task::Error;

/// A model's error stays one, and any other is the input's.
pub fn retrieval_error(error: branchwise_retrieve::Error) -> Error {
    match error {
        branchwise_retrieve::Error::Model(error) => Error::Model(error),
        other => Error::input(other),
    }
}
