//! Improving a program against an evaluator. A state is a program, and an action is an edit that a model writes.

mod benchmark;
mod evaluator;
mod improving;
mod text;

pub(crate) use benchmark::Programs;
