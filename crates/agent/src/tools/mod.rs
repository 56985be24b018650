//! The set of tools that a run offers.

mod catalogue;
mod docs;
mod fused;
mod mcp;
mod menu;
mod offered;
mod tool;
mod toolbox;

pub(crate) use self::docs::Docs;
pub(crate) use self::mcp::connect;
pub(crate) use self::menu::{Menu, Untried};
pub(crate) use self::offered::{Offered, Runner};
pub use self::tool::Tool;
pub(crate) use self::toolbox::{FINISH, START, Toolbox};
