//! The workspace's files that hold secrets, and their values, which neither the model nor a journal may see.

use branchwise_agent::{Result, bad_input};
use std::collections::{BTreeMap, BTreeSet};

use regex::{Regex, RegexBuilder};

use crate::file::File;

const MASK: &str = "[secret]";
/// A shorter value would be met by chance, and is masked only as a part of its whole line.
const SHORTEST_VALUE: usize = 4;

#[derive(Debug, Default)]
pub(crate) struct Secrets {
    /// The files, whether they are left out or, since git tracks them, kept for commands.
    pub(crate) paths: BTreeSet<String>,
    values: Option<Regex>,
}

impl Secrets {
    /// `files` are those that the snapshot keeps. A text that one of its other files has too is no secret.
    pub(crate) fn new(paths: BTreeSet<String>, files: &BTreeMap<String, File>) -> Result<Self> {
        let (hidden, open): (Vec<_>, Vec<_>) = files.iter().partition(|file| paths.contains(file.0));
        let texts: Vec<_> = hidden.iter().map(|file| String::from_utf8_lossy(&file.1.bytes)).collect();
        let mut values: BTreeSet<_> = texts.iter().flat_map(|text| text.lines()).flat_map(values_of).collect();
        if let Some(any) = any_of(&values)? {
            for found in open.iter().filter_map(|file| file.1.text()).flat_map(|text| any.find_iter(text)) {
                values.remove(found.as_str());
            }
        }
        Ok(Self { values: any_of(&values)?, paths })
    }

    pub(crate) fn mask(&self, text: &str) -> String {
        self.values.as_ref().map_or_else(|| text.into(), |values| values.replace_all(text, MASK).into_owned())
    }

    pub(crate) fn occur_in(&self, file: &File) -> bool {
        self.values.as_ref().is_some_and(|values| values.is_match(&String::from_utf8_lossy(&file.bytes)))
    }
}

/// What is secret in a line: what follows a name, each quoted value, a URL's password, or else all of it.
fn values_of(line: &str) -> Vec<&str> {
    fn bare(text: &str) -> &str {
        text.trim_matches(|c: char| c.is_whitespace() || "\"',;".contains(c))
    }
    let value = bare(line.split_once(['=', ':']).map_or(line, |(_, value)| value));
    let quoted = line.split(['"', '\'']).collect::<Vec<_>>();
    let is_value = |at: &usize| quoted.get(at + 1).is_some_and(|after| !after.trim_start().starts_with(':'));
    let mut values: Vec<_> = (1..quoted.len()).step_by(2).filter(is_value).map(|at| quoted[at]).collect();
    values.push(if value.len() < SHORTEST_VALUE { line.trim() } else { value });
    values.extend(value.split_once(" #").map(|(before_comment, _)| bare(before_comment)));
    values.extend(value.split_once('@').and_then(|(before, _)| Some(before.rsplit_once(':')?.1)));
    values.extend(line.split_whitespace().skip_while(|word| *word != "password").nth(1));
    let is_plain = |value: &str| ["true", "false", "null", "none"].contains(&&*value.to_lowercase());
    values.retain(|value| value.len() >= SHORTEST_VALUE && !is_plain(value));
    values
}

/// The longest text matches first, so that no part of it is left.
fn any_of(texts: &BTreeSet<&str>) -> Result<Option<Regex>> {
    let mut patterns: Vec<_> = texts.iter().map(|text| regex::escape(text)).collect();
    patterns.sort_by_key(|pattern| std::cmp::Reverse(pattern.len()));
    let built = (!patterns.is_empty()).then(|| RegexBuilder::new(&patterns.join("|")).size_limit(1 << 28).build());
    built.transpose().map_err(|_| bad_input("the tracked files with secrets are too large to mask; see `with_secrets`"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::file::Kind;

    #[test]
    fn values_are_masked_unless_the_code_has_them_too() {
        let env = "HOST=localhost\nexport KEY=\"abcd-1\" # live\nPIN=123\nDB=pg://me:hunter2@db/x\n{\"a\": \"tok1\", \"b\": 1}";
        let files = [(".env", env), ("a.py", "host = 'localhost'")];
        let files = files.map(|(path, text)| (path.to_owned(), File::new(Kind::Plain, text.into())));
        let secrets = Secrets::new([".env".into()].into(), &files.into()).unwrap();
        let masked = secrets.mask("localhost abcd-1 PIN=123 123 hunter2 tok1");
        assert_eq!(masked, "localhost [secret] [secret] 123 [secret] [secret]");
    }
}
