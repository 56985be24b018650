//! What the model's own calls give.

pub(super) type Result<T> = std::result::Result<T, tch::TchError>;
