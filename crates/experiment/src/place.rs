//! Putting the place of an error before its cause.

use std::fmt::Display;

use branchwise_task::Error;

pub(crate) fn at<E: Display>(place: impl Display) -> impl FnOnce(E) -> Error {
    move |cause| branchwise_input::at(place)(cause).into()
}

/// For an error of the settings, which keeps the key that it blames.
pub(crate) fn within<E: Into<Error>>(place: impl Display) -> impl FnOnce(E) -> Error {
    move |error| error.into().within(place)
}
