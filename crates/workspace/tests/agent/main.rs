//! The agent against real folders and processes. The modules share one binary, since each would compile the whole search again.

mod durability;
mod sandbox;
mod strategies;
mod support;
