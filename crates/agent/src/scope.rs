//! Which paths an agent may change. It is fixed before the first model call, and nothing that is read changes it.

use std::collections::BTreeSet;

use glob::{MatchOptions, Pattern};

use crate::workspace::Snapshot;
use crate::{AgentSettings, Result, bad_input};

/// Tests, and the files that say which tests are run and how.
#[rustfmt::skip]
const CHECKS: &[&str] = &[
    "test", "tests", "__tests__", "spec", "test.*", "tests.*", "test_*", "*_test.*", "*.test.*", "*.spec.*", "conftest.py",
    "sitecustomize.py", "usercustomize.py", "pytest.ini", ".pytest.ini", "pytest.toml", "tox.ini", "setup.cfg",
    "pyproject.toml", "Makefile", "makefile", "GNUmakefile", "package.json", "Cargo.toml",
];

pub(crate) struct Scope {
    writable: Vec<Pattern>,
    protected: Vec<Pattern>,
    /// Further protected paths, exactly.
    checks: BTreeSet<String>,
}

/// A path within the workspace, without `.` and repeated slashes.
pub(crate) fn normalise(path: &str) -> Result<String, String> {
    let parts: Vec<_> = path.trim().split('/').filter(|part| !part.is_empty() && *part != ".").collect();
    if path.trim().starts_with(['/', '~']) || parts.contains(&"..") {
        Err(format!("`{path}` is outside the workspace; give a path relative to it"))
    } else if path.contains(char::is_control) || parts.iter().any(|part| part.len() > 255) || path.len() > 1024 {
        Err("a path cannot hold control characters, or be that long".into())
    } else {
        Ok(parts.join("/"))
    }
}

/// As in a `.gitignore`: a pattern without a slash matches at any depth, and a folder stands for all that is in it.
fn patterns(key: &str, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<Pattern>> {
    let read = |text: &str| {
        let path = normalise(text)?;
        let anchored = text.trim_end_matches('/').contains('/');
        Pattern::new(&if anchored { path } else { format!("**/{}", if path.is_empty() { "*" } else { &path }) })
            .map_err(|error| error.to_string())
    };
    texts.into_iter().map(|text| read(text.as_ref()).map_err(|cause| bad_input(format!("{key}: {cause}")))).collect()
}

fn any_matches(patterns: &[Pattern], path: &str) -> bool {
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    let mut starts = path.match_indices('/').map(|(end, _)| &path[..end]).chain([path]);
    starts.any(|start| patterns.iter().any(|pattern| pattern.matches_with(start, options)))
}

/// The files that the verifier's command names, from any folder, and the Python modules that it runs.
fn named_by(verify: &str, workspace: &Snapshot) -> Vec<String> {
    let words: Vec<_> =
        verify.split(|c: char| c.is_whitespace() || ";&|<>()'\"=:".contains(c)).filter(|it| !it.is_empty()).collect();
    let run = words.windows(2).filter(|pair| pair[0] == "-m").map(|pair| pair[1].replace('.', "/"));
    let run = run.flat_map(|module| ["", "/__init__", "/__main__"].map(|end| format!("{module}{end}.py")));
    // unittest takes `module.Class.test`.
    let tested = words.iter().skip_while(|word| **word != "unittest").flat_map(|word| {
        word.match_indices('.').map(|dot| &word[..dot.0]).chain([*word]).map(|module| module.replace('.', "/") + ".py")
    });
    let names: Vec<_> =
        words.iter().filter_map(|word| normalise(word).ok()).chain(tested).map(|name| format!("/{name}")).collect();
    let is_named = |path: &&str| names.iter().any(|name| format!("/{path}").ends_with(name));
    workspace.files().into_keys().filter(is_named).map(str::to_owned).chain(run).collect()
}

/// New files that a check would import instead of Python's own modules or pytest's: at the top, or beside a check.
fn shadows(checks: &[String], workspace: &Snapshot) -> Vec<String> {
    let folders: BTreeSet<_> =
        checks.iter().map(|path| &path[..path.rfind('/').map_or(0, |end| end + 1)]).chain([""]).collect();
    let modules = || include_str!("python_modules.txt").split_whitespace();
    let paths = folders.into_iter().flat_map(|folder| {
        modules().flat_map(move |name| [".py", ".pyc", "/__init__.py"].map(|end| format!("{folder}{name}{end}")))
    });
    paths.filter(|path| workspace.get(path).is_none()).collect()
}

impl Scope {
    pub(crate) fn new(settings: &AgentSettings, workspace: &Snapshot) -> Result<Self> {
        let (own, mut checks) = (settings.protect.clone(), BTreeSet::new());
        if own.is_none() {
            let named = named_by(&settings.verify, workspace);
            let present: Vec<_> = named.iter().filter(|path| workspace.get(path).is_some()).cloned().collect();
            checks.extend(shadows(&present, workspace).into_iter().chain(named));
        }
        let protected = own.unwrap_or_else(|| CHECKS.iter().map(|&name| name.into()).collect()).into_iter();
        let protected = patterns("protect", protected.chain([".git".into(), ".gitignore".into()]))?;
        Ok(Self { writable: patterns("write", &settings.write)?, protected, checks })
    }

    /// Fails, with a hint for the model, unless it may change this normalised path.
    pub(crate) fn check_write(&self, path: &str) -> Result<(), String> {
        if self.checks.contains(path) || any_matches(&self.protected, path) {
            Err(format!("`{path}` is part of the check, and cannot be changed"))
        } else if !self.writable.is_empty() && !any_matches(&self.writable, path) {
            Err(format!("`{path}` is not among the files that may be changed"))
        } else {
            normalise(path).map(drop)
        }
    }
}
