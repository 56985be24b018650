//! Markdown, reStructuredText and text, split at headings.

use std::path::Path;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use serde_json::json;

use crate::Document;

/// An embedder reads only a text's start, so a longer section is split further, between paragraphs if it can be.
const MAX_BYTES: usize = 1000;

struct Heading {
    level: usize,
    title: String,
    place: std::ops::Range<usize>,
}

/// The headings, and where the text starts after any front matter.
fn headings(text: &str) -> (Vec<Heading>, usize) {
    let mut found = Vec::<Heading>::new();
    let mut start = 0;
    for (event, place) in Parser::new_ext(text, Options::ENABLE_YAML_STYLE_METADATA_BLOCKS).into_offset_iter() {
        match (event, found.last_mut().filter(|last| last.place.contains(&place.start))) {
            (Event::End(TagEnd::MetadataBlock(_)), _) if place.start == 0 => start = place.end,
            (Event::Start(Tag::Heading { level, .. }), _) => {
                found.push(Heading { level: level as usize, title: String::new(), place })
            }
            (Event::Text(words) | Event::Code(words), Some(heading)) => heading.title.push_str(&words),
            _ => {}
        }
    }
    (found, start)
}

/// A title is underlined, and perhaps overlined, with one mark. Each new style is one level deeper.
fn restructured_headings(text: &str) -> Vec<Heading> {
    let mark = |line: &str| {
        line.chars().next().filter(|&mark| mark.is_ascii_punctuation() && line.trim_end().chars().all(|c| c == mark))
    };
    let lines = Vec::from_iter(text.split_inclusive('\n'));
    let mut styles = Vec::new();
    let mut found = Vec::<Heading>::new();
    let mut above = "";
    let mut start = 0;
    for pair in lines.windows(2) {
        let title = pair[0].trim();
        let rule = pair[1];
        let is_title = !title.is_empty() && mark(title).is_none() && rule.trim().len() >= title.chars().count().min(4);
        if is_title && mark(rule).is_some() {
            let overlined = above.trim() == rule.trim() && found.last().is_none_or(|last| last.place.end < start);
            let style = (mark(rule), overlined);
            styles.extend((!styles.contains(&style)).then_some(style));
            let level = styles.iter().take_while(|known| **known != style).count();
            let place = start - if overlined { above.len() } else { 0 }..start + pair[0].len() + rule.len();
            found.push(Heading { level, title: title.into(), place });
        }
        above = pair[0];
        start += pair[0].len();
    }
    found
}

pub(super) fn split(path: &Path, text: &str) -> Vec<Document> {
    let is_restructured = super::shared::extension(path) == "rst";
    let (headings, mut start) = if is_restructured { (restructured_headings(text), 0) } else { headings(text) };
    let mut trail = Vec::<&Heading>::new();
    let mut documents = Vec::new();
    let mut line = 1;
    let mut counted = 0;
    for next in headings.iter().map(Some).chain([None]) {
        let titles: Vec<_> = trail.iter().map(|heading| heading.title.trim()).collect();
        let end = next.map_or(text.len(), |heading| heading.place.start);
        while start < end {
            let rest = text[start..end].trim_start();
            let part = first_part(rest);
            start = end - rest.len();
            line += text[counted..start].matches('\n').count();
            counted = start;
            start += part.len();
            let name = titles
                .last()
                .map_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy(), |&title| title.into());
            let record = [("file", json!(path.to_string_lossy())), ("line", json!(line)), ("headings", json!(titles))];
            documents.extend((!part.is_empty()).then(|| Document {
                name: name.into(),
                group: titles.join(" > "),
                text: part.trim_end().into(),
                source: format!("{}:{line}", path.display()),
                record: record.into_iter().map(|(key, value)| (key.into(), value)).collect(),
                api: None,
            }));
        }
        if let Some(heading) = next {
            trail.retain(|above| above.level < heading.level);
            trail.push(heading);
            start = heading.place.end;
        }
    }
    documents
}

fn first_part(text: &str) -> &str {
    if text.len() <= MAX_BYTES {
        return text;
    }
    let end = (0..=MAX_BYTES).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
    let border = |border: &str| text[..end].rfind(border).filter(|&at| at > MAX_BYTES / 4).map(|at| at + border.len());
    &text[..["\n\n", "\n", ". ", " "].into_iter().find_map(border).unwrap_or(end)]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn sections_know_their_headings_and_lines() {
        let text =
            "---\ntitle: x\n---\nIntro\n\n# A `b`\n\none\n```\n# no heading\n```\n\nC\n--\ntwo\n# D\n## E\nthree";
        let found: Vec<_> = split(Path::new("f.md"), text)
            .iter()
            .map(|section| format!("{} {}|{}|{}", section.source, section.group, section.name, section.text))
            .collect();
        assert_eq!(
            found,
            [
                "f.md:4 |f|Intro",
                "f.md:8 A b|A b|one\n```\n# no heading\n```",
                "f.md:15 A b > C|C|two",
                "f.md:18 D > E|E|three"
            ]
        );
    }

    #[test]
    fn restructured_text_ranks_its_headings_by_their_styles() {
        let text = "=====\nGuide\n=====\none\n\nSet-up\n======\n\nLinux\n~~~~~\ntwo\n\n----\n\nUse\n===\nthree";
        let found = Vec::from_iter(
            split(Path::new("f.rst"), text).into_iter().map(|section| section.group + "|" + &section.text),
        );
        assert_eq!(found, ["Guide|one", "Guide > Set-up > Linux|two\n\n----", "Guide > Use|three"]);
    }

    proptest! {
        #[test]
        fn no_word_is_lost(words in prop::collection::vec("[a-zé]{1,40}(\\. | |\n|\n\n)", 0..200)) {
            let text = words.concat();
            let letters = |text: &str| text.replace(char::is_whitespace, "");
            let parts: Vec<_> = split(Path::new("f"), &text).into_iter().map(|section| section.text).collect();
            prop_assert!(parts.iter().all(|part| part.len() <= MAX_BYTES));
            prop_assert_eq!(letters(&parts.concat()), letters(&text));
        }

        #[test]
        fn any_markup_can_be_split(text in "([-#=>`*é \n]|---\n|a){0,60}") {
            for name in ["f.md", "f.rst"] {
                prop_assert!(split(Path::new(name), &text).iter().all(|section| text.contains(&section.text)));
            }
        }
    }
}
