//! Puts the page together from its assets and its data.

use std::io::Write;

use base64::Engine;
use include_dir::{Dir, include_dir};
use serde_json::Value;

static ASSETS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/assets");

fn asset(path: &str) -> &'static str {
    ASSETS.get_file(path).and_then(|file| file.contents_utf8()).unwrap_or_default()
}

/// The libraries and then our own scripts, each in the order of their names.
fn scripts() -> String {
    let folders = ["vendor", "src"].into_iter().filter_map(|name| ASSETS.get_dir(name));
    let files = folders.flat_map(Dir::files).filter(|file| file.path().extension().is_some_and(|it| it == "js"));
    files.filter_map(|file| file.contents_utf8()).collect::<Vec<_>>().join("\n")
}

/// A page that shows `data` and needs no network.
pub fn page(data: &Value) -> String {
    let parts = [
        ("/*STYLE*/", asset("style.css").to_owned()),
        ("/*LICENCES*/", asset("vendor/LICENCES.txt").replace('&', "&amp;").replace('<', "&lt;")),
        ("/*SCRIPTS*/", scripts()),
        // The data goes in last, so that nothing in it is taken for a marker. Without `<` it cannot end its element.
        ("/*DATA*/", data.to_string().replace('<', "\\u003c")),
    ];
    parts.iter().fold(asset("page.html").to_owned(), |page, (marker, text)| page.replacen(marker, text, 1))
}

/// JSON as the page unpacks it when it is first needed: gzipped, in base64.
pub fn pack(value: &Value) -> String {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(4));
    let packed = encoder.write_all(value.to_string().as_bytes()).and_then(|()| encoder.finish());
    base64::engine::general_purpose::STANDARD.encode(packed.expect("writing to memory cannot fail"))
}
