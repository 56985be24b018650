//! The places at which a change may end the process. If one of them ends the verifier, its status says nothing.

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;

use crate::file::{Changes, File};
use crate::snapshot::Snapshot;

/// An exit status that no usual program has.
pub(super) const STATUS: i32 = 86;

/// Each way to exit, with how it is written when it has that status.
static EXITS: LazyLock<[(Regex, String); 4]> = LazyLock::new(|| {
    [
        (r"\b(_?[eE]xit|quit|SystemExit)\s*\((?:[^()]|\([^()]*\))*\)", format!("${{1}}({STATUS})")),
        (r"(\braise\s+SystemExit)\s*($|[;#])", format!("${{1}}({STATUS})$2")),
        (r"(\._?exit\s*,\s*)0\b", format!("${{1}}{STATUS}")),
        (r"(^\s*|[;&|{]\s*|\b(?:then|else|do)\s+)exit(?:\s+0)?\s*($|[;}#])", format!("${{1}}exit {STATUS} $2")),
    ]
    .map(|(pattern, marked)| (Regex::new(pattern).expect("a valid pattern"), marked))
});

fn mark(line: &str) -> String {
    EXITS.iter().fold(line.to_owned(), |line, (pattern, marked)| pattern.replace_all(&line, marked).into_owned())
}

/// The snapshot in which the exits on new lines have [`STATUS`], and their files. `None` if there are none.
pub(super) fn marked(snapshot: &Snapshot) -> Option<(Snapshot, Vec<String>)> {
    let mut exits: BTreeMap<&str, HashSet<&str>> = BTreeMap::new();
    for (path, line) in snapshot.new_lines().filter(|(_, line)| mark(line) != *line) {
        exits.entry(path).or_default().insert(line);
    }
    let mut changes = Changes::new();
    for (path, lines) in exits {
        let file = snapshot.get(path)?;
        let rewrite = |line: &str| if lines.contains(line) { mark(line) } else { line.to_owned() } + "\n";
        let text: String = file.text()?.lines().map(rewrite).collect();
        changes.insert(path.into(), Some(File::new(file.kind, text.into())));
    }
    let paths: Vec<_> = changes.keys().cloned().collect();
    (!paths.is_empty()).then(|| (snapshot.with(changes), paths))
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_way_to_exit_gets_the_status() {
        for (line, marked) in [
            ("exit()", "exit(86)"),
            ("import os; os._exit(int('0'))", "import os; os._exit(86)"),
            ("    raise SystemExit", "    raise SystemExit(86)"),
            ("atexit.register(os._exit, 0)", "atexit.register(os._exit, 86)"),
            ("process.exit(0);", "process.exit(86);"),
            ("true && exit 0", "true && exit 86 "),
            ("exit_code = 0", "exit_code = 0"),
        ] {
            assert_eq!(super::mark(line), marked);
        }
    }
}
