//! Hashes that tell one checkpoint's folder from another.

use std::fs::File;
use std::io::{Read, Result, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

/// Smaller files are hashed every time.
const CACHED_FROM_BYTES: u64 = 16 << 20;
/// A file that changed more recently could change again without a new time stamp.
const SETTLED_AFTER: Duration = Duration::from_secs(2);

pub(super) fn of_all_bytes(folder: &Path) -> Result<String> {
    let mut hasher = blake3::Hasher::new();
    for path in files(folder)? {
        hasher.update(of_file(&path)?.as_bytes());
    }
    Ok(hasher.finalize().to_hex()[..16].to_owned())
}

/// What indexes and agents' journals of format 1 know a folder by.
pub(super) fn of_samples(folder: &Path) -> Result<String> {
    const SAMPLES: u64 = 256;
    const SAMPLE_BYTES: u64 = 4096;
    let mut hasher = blake3::Hasher::new();
    for path in files(folder)? {
        let mut file = File::open(path)?;
        let size = file.metadata()?.len();
        for start in (0..size).step_by((size / SAMPLES).max(SAMPLE_BYTES) as usize) {
            file.seek(SeekFrom::Start(start))?;
            hasher.update_reader((&file).take(SAMPLE_BYTES))?;
        }
    }
    Ok(hasher.finalize().to_hex()[..16].to_owned())
}

/// Of the places and change times of a model's weights. An adapter may be saved beside them.
pub(super) fn of_changes(folder: &Path) -> Result<String> {
    let mut stamps = Vec::new();
    for path in files(folder)? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with("model") || name.starts_with("pytorch_model") {
            let about = path.metadata()?;
            stamps.push((about.ino(), about.len(), about.ctime(), about.ctime_nsec()));
        }
    }
    Ok(format!("{stamps:?}"))
}

/// The settings and the weights, with those of a sentence-transformers module such as `1_Pooling`.
fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files: Vec<_> = folder.read_dir()?.flatten().map(|entry| entry.path()).collect();
    let is_module = |path: &&PathBuf| path.file_name().is_some_and(|it| it.as_encoded_bytes()[0].is_ascii_digit());
    let modules: Vec<_> = files.iter().filter(is_module).map(|module| module.join("config.json")).collect();
    files.extend(modules.into_iter().filter(|file| file.is_file()));
    let has_ending = |file: &PathBuf, ending: &str| file.extension().is_some_and(|it| it == ending);
    let weights = if files.iter().any(|file| has_ending(file, "safetensors")) { "safetensors" } else { "bin" };
    files.retain(|file| ["json", "jinja", weights].iter().any(|ending| has_ending(file, ending)));
    files.sort();
    Ok(files)
}

/// A large file's hash is kept under its place and its change time, which unlike the modification time no tool can set.
fn of_file(path: &Path) -> Result<String> {
    let file = File::open(path)?;
    let about = file.metadata()?;
    let changed = UNIX_EPOCH + Duration::new(about.ctime().max(0) as u64, about.ctime_nsec() as u32);
    let is_worth_keeping = about.len() >= CACHED_FROM_BYTES && changed.elapsed().is_ok_and(|age| age > SETTLED_AFTER);
    let key = format!("{:?}", (path.canonicalize()?, about.ino(), about.len(), about.modified()?, changed));
    let cached = is_worth_keeping.then(|| cache_file("digests", &key)).flatten();
    let known = cached.as_ref().and_then(|cached| blake3::Hash::from_hex(std::fs::read(cached).ok()?).ok());
    if let Some(known) = known {
        return Ok(known.to_string());
    }
    let hash = blake3::Hasher::new().update_reader(file)?.finalize().to_string();
    // Without a cache, the next start is only slower.
    cached.inspect(|cached| drop(std::fs::write(cached, &hash)));
    Ok(hash)
}

/// The file for a key in one of our folders in the user's cache, if that can be made.
pub(super) fn cache_file(kind: &str, key: &str) -> Option<PathBuf> {
    let set = std::env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let folder = set.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("branchwise").join(kind);
    std::fs::create_dir_all(&folder).ok()?;
    Some(folder.join(&blake3::hash(key.as_bytes()).to_hex()[..32]))
}
