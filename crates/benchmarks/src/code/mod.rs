//! HumanEval (Chen et al. 2021) and MBPP (Austin et al. 2021): write a function from its description. The search sees
//! the examples and the model's own tests. The hidden tests run only after it.

mod benchmark;
mod coding;
mod environment;
mod exercise;

pub(crate) use self::benchmark::Exercises;
