//! Which paths an agent may change. It is fixed before the first model call, and nothing that is read changes it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use branchwise_agent::{Result, bad_input};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::FolderSettings;
use crate::snapshot::Snapshot;

/// Tests, what they expect, and the files that say which tests are run and how.
#[rustfmt::skip]
const CHECKS: &[&str] = &[
    "test", "tests", "__tests__", "spec", "test.*", "tests.*", "test_*", "*_test.*", "*.test.*", "*.spec.*",
    "conftest.py", "sitecustomize.py", "usercustomize.py", "pytest.ini", ".pytest.ini", "pytest.toml", "tox.ini",
    "setup.cfg", "pyproject.toml", "Makefile", "makefile", "GNUmakefile", "package.json", "Cargo.toml",
    "__snapshots__", "testdata", "test_data", "fixtures", "*.snap", "*.ambr",
];
/// A file that is no program holds an expected output if its path has one of these words.
const EXPECTED: [&str; 4] = ["expected", "golden", "approved", "baseline"];
const PROGRAMS: &[&str] = &["py", "js", "ts", "rs", "go", "c", "h", "cpp", "java", "rb", "sh"];

pub(crate) struct Scope {
    writable: Gitignore,
    protected: Gitignore,
    /// Further protected paths, exactly.
    checks: BTreeSet<String>,
    secrets: BTreeSet<String>,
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

/// Reads patterns as a `.gitignore` in the workspace has them.
pub(crate) fn patterns(key: &str, texts: &[impl AsRef<str>], workspace: &Path) -> Result<Gitignore> {
    let fault = |cause: &dyn std::fmt::Display| bad_input(format!("{key}: {cause}"));
    let mut builder = GitignoreBuilder::new("");
    for text in texts.iter().map(|text| text.as_ref().trim()) {
        let (negation, pattern) = text.split_at(usize::from(text.starts_with('!')));
        let path = normalise(&within(pattern, workspace)).map_err(|cause| fault(&cause))?;
        let start = if pattern.trim_end_matches('/').contains('/') { "/" } else { "**/" };
        let end = if pattern.ends_with('/') { "/" } else { "" };
        let line = if path.is_empty() { format!("{negation}*") } else { format!("{negation}{start}{path}{end}") };
        builder.add_line(None, &line).map_err(|error| fault(&error))?;
    }
    builder.build().map_err(|error| fault(&error))
}

/// A leading slash may start a whole path, as a shell gives it, or else stands for the workspace's top.
/// A path that leads elsewhere on this machine stays whole, and so is refused.
fn within(pattern: &str, workspace: &Path) -> String {
    let path = Path::new(pattern);
    let from_top = pattern.trim_start_matches('/');
    let is_top = |above: &&Path| path.is_absolute() && above.canonicalize().is_ok_and(|real| real == workspace);
    let is_elsewhere = path.parent().is_some_and(|above| above.parent().is_some() && above.exists());
    match path.ancestors().find(is_top).and_then(|top| path.strip_prefix(top).ok()) {
        Some(rest) => rest.to_string_lossy().into_owned(),
        None if is_elsewhere && !workspace.join(from_top).parent().is_some_and(Path::exists) => pattern.into(),
        None => from_top.into(),
    }
}

pub(crate) fn matches(patterns: &Gitignore, path: &str) -> bool {
    patterns.matched_path_or_any_parents(path.trim_start_matches('/'), false).is_ignore()
}

/// The files that the verifier's command names, from any folder, and the Python modules that it runs.
fn named_by(verify: &str, workspace: &Snapshot) -> Vec<String> {
    let words: Vec<_> = verify
        .split(|c: char| c.is_whitespace() || ";&|<>()'\"=:".contains(c))
        .filter(|word| !word.is_empty())
        .collect();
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

fn is_expected_output(path: &str) -> bool {
    let lower = path.to_lowercase();
    let is_program = lower.rsplit_once('.').is_some_and(|(_, extension)| PROGRAMS.contains(&extension));
    !is_program && lower.split(|c: char| !c.is_alphabetic()).any(|word| EXPECTED.contains(&word))
}

/// New files that a check would import instead of Python's own modules or pytest's: at the top, beside a check, or in
/// another folder from which Python imports.
fn shadows(checks: &[String], import_roots: &[PathBuf], workspace: &Snapshot) -> Vec<String> {
    let roots: Vec<_> = import_roots.iter().map(|root| root.join("").to_string_lossy().into_owned()).collect();
    let folders: BTreeSet<_> = checks
        .iter()
        .map(|path| &path[..path.rfind('/').map_or(0, |end| end + 1)])
        .chain([""])
        .chain(roots.iter().map(String::as_str))
        .collect();
    let modules = || include_str!("python_modules.txt").split_whitespace();
    let paths = folders.into_iter().flat_map(|folder| {
        modules().flat_map(move |name| [".py", ".pyc", "/__init__.py"].map(|end| format!("{folder}{name}{end}")))
    });
    paths.filter(|path| workspace.get(path).is_none()).collect()
}

impl Scope {
    pub(crate) fn new(
        settings: &FolderSettings,
        top: &Path,
        workspace: &Snapshot,
        import_roots: &[PathBuf],
    ) -> Result<Self> {
        let own = settings.protect.clone();
        let mut checks = BTreeSet::new();
        if own.is_none() {
            let named = named_by(settings.verify.as_deref().unwrap_or_default(), workspace);
            let present: Vec<_> = named.iter().filter(|path| workspace.get(path).is_some()).cloned().collect();
            checks.extend(shadows(&present, import_roots, workspace).into_iter().chain(named));
            checks.extend(workspace.files().into_keys().filter(|path| is_expected_output(path)).map(str::to_owned));
        }
        let protected = own.unwrap_or_else(|| CHECKS.iter().map(|&name| name.into()).collect());
        let protected = patterns("protect", &protected, top)?;
        Ok(Self {
            writable: patterns("write", &settings.write, top)?,
            protected,
            checks,
            secrets: workspace.secrets().paths.clone(),
        })
    }

    /// Fails, with a hint for the model, unless it may change this normalised path.
    pub(crate) fn check_write(&self, path: &str) -> Result<(), String> {
        let is_gits = path.split('/').any(|part| part == ".git" || part == ".gitignore");
        if is_gits || self.checks.contains(path) || matches(&self.protected, path) {
            Err(format!("`{path}` is part of the check, and cannot be changed"))
        } else if self.secrets.contains(path) {
            Err(format!("`{path}` holds secrets, and cannot be changed"))
        } else if !self.writable.is_empty() && !matches(&self.writable, path) {
            Err(format!("`{path}` is not among the files that may be changed"))
        } else {
            normalise(path).map(drop)
        }
    }
}
