//! A server that is started as a command. It gets none of our keys, and it does not outlive us.

use std::io::{PipeWriter, Write};
use std::process::Stdio;
use std::sync::LazyLock;

use regex::Regex;
use rmcp::transport::TokioChildProcess;
use tokio::process::Command;

/// Those that the protocol's own SDKs pass on, and a few more that hold no secrets.
const HARMLESS_VARIABLES: [&str; 10] =
    ["HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "LANG", "LC_ALL", "TMPDIR", "TZ"];

/// Ends its process group once its input ends, as that does however we die. After a line, it waits a little first.
const WATCHDOG: &str = "trap '' TERM; if read line; then sleep 3; fi; kill -TERM 0; sleep 2; kill -KILL 0";

/// The server, and whatever it has started, is ended when this is dropped.
pub(super) struct Leash(PipeWriter);

impl Leash {
    /// Gives the server time to end by itself.
    pub(super) fn slacken(&mut self) {
        let _ = self.0.write_all(b"\n");
    }
}

pub(super) fn spawn(script: &str) -> std::io::Result<(TokioChildProcess, Leash)> {
    let mut server = shell(script);
    server.envs(named_in(script).filter_map(|name| Some((name, std::env::var_os(name)?)))).kill_on_drop(true);
    let _alone = branchwise_sandbox::FORKING.lock();
    let (server, _) = TokioChildProcess::builder(server).process_tree_cleanup(true).spawn()?;
    let group = server.id().ok_or_else(|| std::io::Error::other("it has ended"))?;
    let (input, leash) = std::io::pipe()?;
    shell(WATCHDOG).process_group(group as i32).stdin(input).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    Ok((server, Leash(leash)))
}

fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    let harmless = HARMLESS_VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.args(["-c", script]).env_clear().envs(harmless);
    command
}

/// The variables that a script reads, as in `TOKEN=$TOKEN server`.
fn named_in(script: &str) -> impl Iterator<Item = &str> {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{?([A-Za-z_]\w*)").expect("it is valid"));
    VARIABLE.captures_iter(script).filter_map(|found| Some(found.get(1)?.as_str()))
}
