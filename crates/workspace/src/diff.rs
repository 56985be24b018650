//! Changes as a diff in git's form.

use std::io::Read;
use std::time::Duration;

use crate::file::{File, Kind};
use crate::snapshot::Snapshot;

const BASE85: &[u8; 85] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

/// A diff that `git apply` takes, and for text files `patch -p1` too.
pub(crate) fn diff(from: &Snapshot, to: &Snapshot) -> String {
    to.since(from).iter().map(|(path, new)| of_file(path, from.get(path), new.as_ref())).collect()
}

fn of_file(path: &str, old: Option<&File>, new: Option<&File>) -> String {
    let mode = |file: &File| match file.kind {
        Kind::Plain => "100644",
        Kind::Executable => "100755",
        Kind::Link => "120000",
    };
    let modes = match (old.map(mode), new.map(mode)) {
        (None, Some(new)) => format!("new file mode {new}\n"),
        (Some(old), None) => format!("deleted file mode {old}\n"),
        (Some(old), Some(new)) if old != new => format!("old mode {old}\nnew mode {new}\n"),
        _ => String::new(),
    };
    // A tab ends a name that has spaces.
    let end = if path.contains(' ') { "\t" } else { "" };
    let name = |side: &str, file: Option<&File>| file.map_or("/dev/null".into(), |_| format!("{side}/{path}{end}"));
    let body = match old.map_or(Some(""), File::text).zip(new.map_or(Some(""), File::text)) {
        Some((before, after)) if before == after => String::new(),
        Some((before, after)) => format!("--- {}\n+++ {}\n{}", name("a", old), name("b", new), hunks(before, after)),
        None => binary(old, new),
    };
    format!("diff --git a/{path} b/{path}\n{modes}{body}")
}

/// Only a line feed ends a line here, as in git.
fn hunks(before: &str, after: &str) -> String {
    let [before, after] = [before, after].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let lines = similar::TextDiff::configure().timeout(Duration::from_secs(2)).diff_slices(&before, &after);
    let mut text = String::new();
    for hunk in lines.unified_diff().iter_hunks() {
        text += &format!("{}\n", hunk.header());
        for change in hunk.iter_changes() {
            let end = if change.value().ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
            text += &format!("{}{}{end}", change.tag(), change.value());
        }
    }
    text
}

/// The whole new file, and the whole old one for `git apply -R`.
fn binary(old: Option<&File>, new: Option<&File>) -> String {
    let hash = |file: &File| {
        sha1_smol::Sha1::from([format!("blob {}\0", file.bytes.len()).as_bytes(), &file.bytes].concat()).digest()
    };
    let [old_id, new_id] = [old, new].map(|file| file.map_or("0".repeat(40), |file| hash(file).to_string()));
    format!("index {old_id}..{new_id}\nGIT binary patch\n{}{}", literal(new), literal(old))
}

/// A file, deflated, in lines of base 85 that each start with their length as a letter.
fn literal(file: Option<&File>) -> String {
    let bytes = file.map_or(&[][..], |file| &file.bytes);
    let mut packed = Vec::new();
    flate2::read::ZlibEncoder::new(bytes, flate2::Compression::fast())
        .read_to_end(&mut packed)
        .expect("it reads from memory");
    let mut text = format!("literal {}\n", bytes.len());
    for line in packed.chunks(52) {
        text.push(BASE85[9 + line.len()].into());
        for group in line.chunks(4) {
            let word = (0..4).fold(0, |word, at| word << 8 | u32::from(group.get(at).copied().unwrap_or(0)));
            text.extend((0..5).rev().map(|place| char::from(BASE85[(word / 85u32.pow(place) % 85) as usize])));
        }
        text.push('\n');
    }
    text + "\n"
}
