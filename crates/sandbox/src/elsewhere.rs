//! Takes the place of `confine` on any system but Linux.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::limits::Limits;

const CAUSE: &str = "the sandbox needs Linux";

pub(super) fn limited(_: &str, _: Limits) -> Result<Command, Box<dyn Error>> {
    Err(CAUSE.into())
}

pub(super) fn confine(_: &mut Command, _: &[PathBuf], _: [&Path; 2], _: Limits) -> Result<(), Box<dyn Error>> {
    Err(CAUSE.into())
}
