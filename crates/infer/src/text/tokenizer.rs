//! The checkpoint's tokenizer, with a cache of encoded lines.
//!
//! A search sends the same long prompt thousands of times with a different last line. Encoding it
//! anew would cost more than a GPU takes to answer.

use std::sync::Arc;

use branchwise_lm::{Error, GUARD, Result, Token, marks_among};
use llguidance::toktrie::TokTrie;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use tokenizers::{Model, OffsetType, PreTokenizer};

use super::added::add_declared;

/// About a million tokens. Tokenising takes a hundred times a text's size in memory.
const MAX_TEXT_BYTES: usize = 4 << 20;
/// Put before a piece from the middle of a text, so that the tokenizer does not treat it as a start.
const ANCHOR: &str = "a\n";
/// The line cache is emptied when it takes this much memory.
const CACHED_BYTES: usize = 8 << 20;
/// What an entry takes beside its text and its tokens: its place in the table, and two allocations.
const ENTRY_BYTES: usize = 96;

pub(crate) struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// What each token spells. Special tokens start with `TokTrie::SPECIAL_TOKEN_MARKER`.
    pub(super) spellings: Vec<Vec<u8>>,
    /// The marks of thoughts and calls that are tokens.
    marks: Vec<&'static str>,
    /// The tokens that spell one space.
    pub(crate) lone_spaces: Vec<Token>,
    /// The tokens of one byte that no token joins to a space before it, such as digits.
    pub(crate) after_lone_space: Vec<Token>,
    /// The special tokens that start every text.
    leading: Vec<Token>,
    anchor: Vec<Token>,
    /// Absent if this tokenizer's tokens can reach across the start of a line.
    lines: Option<Mutex<LineCache>>,
}

#[derive(Default)]
struct LineCache {
    /// Pieces that start a text, and pieces that follow a line break.
    pieces: [FxHashMap<Box<str>, Arc<[Token]>>; 2],
    bytes: usize,
}

impl Tokenizer {
    /// Reads the text of a `tokenizer.json`, and the keys of `tokenizer_config.json`.
    pub(crate) fn new(text: &str, config: &Value) -> Result<Self, String> {
        let mut json: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let mut inner: tokenizers::Tokenizer = text.parse().map_err(|error: tokenizers::Error| error.to_string())?;
        json["added_tokens"] = add_declared(&mut inner, config).map_err(|error| error.to_string())?;
        let mut spellings = llguidance::token_bytes_from_tokenizer_json(&json).map_err(|error| error.to_string())?;
        let added = inner.get_added_vocabulary().get_vocab();
        let marks = marks_among(|mark| added.contains_key(mark));
        for mark in &marks {
            spellings[added[*mark] as usize] = mark.as_bytes().into();
        }
        inner.with_padding(None).with_truncation(None).map_err(|error| error.to_string())?;
        let probe = inner.encode("a", true).map_err(|error| error.to_string())?;
        let added = probe.get_special_tokens_mask().iter().take_while(|&&special| special == 1).count();
        let leading = probe.get_ids()[..added].to_vec();
        let joined: Vec<u8> = spellings.iter().filter(|it| it.len() == 2 && it[0] == b' ').map(|it| it[1]).collect();
        let spelling = |fits: &dyn Fn(&[u8]) -> bool| {
            (0..).zip(&spellings).filter(|(_, bytes)| fits(bytes)).map(|(token, _)| token).collect()
        };
        let lone_spaces = spelling(&|bytes| bytes == b" ");
        let after_lone_space = spelling(&|bytes| bytes.len() == 1 && !joined.contains(&bytes[0]));
        let mut tokenizer =
            Self { inner, spellings, marks, lone_spaces, after_lone_space, leading, anchor: Vec::new(), lines: None };
        tokenizer.anchor = tokenizer.encode_whole(ANCHOR).map_err(|error| error.to_string())?;
        if tokenizer.lines_are_independent(&json) {
            tokenizer.lines = Some(Mutex::default());
            // The library's own cache takes megabytes on each thread, and keeps them after the model is closed.
            let mut model = tokenizer.inner.get_model().clone();
            model.resize_cache(0);
            tokenizer.inner.with_model(model);
        }
        Ok(tokenizer)
    }

    /// One token for each byte, and the end-of-text token 256. For models with random weights.
    pub(crate) fn of_bytes() -> Result<Self, String> {
        let vocabulary: serde_json::Map<_, _> = (0..256).map(|byte| (format!("<0x{byte:02X}>"), json!(byte))).collect();
        let end = json!({"id": 256, "content": "<|end|>", "special": true, "normalized": false,
                         "single_word": false, "lstrip": false, "rstrip": false});
        let file = json!({
            "added_tokens": [end],
            "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}]},
            "model": {"type": "BPE", "byte_fallback": true, "vocab": vocabulary, "merges": []},
        });
        Self::new(&file.to_string(), &Value::Null)
    }

    /// Encodes a prompt, with the leading special tokens unless it already spells them.
    pub(crate) fn encode_prompt(&self, text: &str) -> Result<Vec<Token>> {
        let tokens = self.encode(text)?;
        Ok(if tokens.starts_with(&self.leading) { tokens } else { [&self.leading[..], &tokens].concat() })
    }

    pub(crate) fn check_length(text: &str) -> Result<()> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(Error::Request(format!("the text has {} bytes, and the limit is 4 MiB", text.len())));
        }
        Ok(())
    }

    /// Encodes a text and adds nothing.
    pub(crate) fn encode(&self, text: &str) -> Result<Vec<Token>> {
        Self::check_length(text)?;
        let Some(lines) = &self.lines else { return self.encode_whole(text) };
        let mut tokens = Vec::new();
        for (index, piece) in pieces(text).enumerate() {
            let kind = index.min(1);
            let known = lines.lock().pieces[kind].get(piece).cloned();
            if let Some(known) = known {
                tokens.extend_from_slice(&known);
                continue;
            }
            let encoded = if index == 0 { self.encode_whole(piece)? } else { self.encode_sequel(piece)? };
            tokens.extend(&encoded);
            let mut cache = lines.lock();
            if cache.bytes > CACHED_BYTES {
                *cache = LineCache::default();
            }
            cache.bytes += ENTRY_BYTES + piece.len() + size_of_val(&encoded[..]);
            cache.pieces[kind].insert(piece.into(), encoded.into());
        }
        Ok(tokens)
    }

    /// Encodes text that follows other tokens: without the space that SentencePiece puts before a start.
    pub(crate) fn encode_sequel(&self, text: &str) -> Result<Vec<Token>> {
        match self.encode_whole(&format!("{ANCHOR}{text}"))?.strip_prefix(&*self.anchor) {
            Some(tokens) => Ok(tokens.to_vec()),
            None => self.encode_whole(text),
        }
    }

    fn encode_whole(&self, text: &str) -> Result<Vec<Token>> {
        let encoding =
            if text.contains(&*GUARD) { self.encode_guarded(text) } else { self.inner.encode_fast(text, false) };
        Ok(encoding.map_err(|error| Error::Request(format!("cannot tokenise the text: {error}")))?.get_ids().to_vec())
    }

    /// The library's own steps, but that the guards are taken out once the added tokens have been found.
    fn encode_guarded(&self, text: &str) -> tokenizers::Result<tokenizers::Encoding> {
        let model = self.inner.get_model();
        let mut parts = self.inner.get_added_vocabulary().extract_and_normalize(self.inner.get_normalizer(), text);
        parts.normalize(|part| part.replace(&**GUARD, ""))?;
        if let Some(splitter) = self.inner.get_pre_tokenizer() {
            splitter.pre_tokenize(&mut parts)?;
        }
        parts.tokenize(|part| {
            let mut tokens = Vec::new();
            for token in model.tokenize(part.get())? {
                // Some vocabularies can also merge letters into a mark.
                let is_unknown = part.get().get(token.offsets.0..token.offsets.1) != Some(&*token.value);
                if !is_unknown && (self.spelling(token.id).1 || self.marks.contains(&&*token.value)) {
                    for letter in token.value.chars() {
                        tokens.extend(model.tokenize(&letter.to_string())?);
                    }
                } else {
                    tokens.push(token);
                }
            }
            Ok(tokens)
        })?;
        parts.into_encoding(None, 0, OffsetType::None)
    }

    /// The text of each added token, and whether it is special.
    pub(crate) fn added(&self) -> impl Iterator<Item = (&str, bool)> {
        let all = self.inner.get_added_vocabulary().get_added_tokens_decoder().values();
        all.map(|token| (token.content.as_str(), token.special))
    }

    /// Where marks begin that are tokens, and yet are spelt in `text` across the start of its last token.
    pub(crate) fn marks_spelt_across(&self, text: &[u8], last_token: usize) -> Vec<usize> {
        let mut starts = Vec::new();
        for mark in &self.marks {
            let candidates = last_token.saturating_sub(mark.len() - 1)..last_token;
            starts.extend(candidates.filter(|&start| text[start..].starts_with(mark.as_bytes())));
        }
        starts
    }

    /// The bytes that a token spells, and whether it is a special token.
    pub(crate) fn spelling(&self, token: Token) -> (&[u8], bool) {
        match self.spellings.get(token as usize).map_or(&[][..], Vec::as_slice) {
            [TokTrie::SPECIAL_TOKEN_MARKER, name @ ..] if !name.is_empty() => (name, true),
            bytes => (bytes, false),
        }
    }

    /// The special token with this name.
    pub(crate) fn special_token(&self, name: &str) -> Option<Token> {
        self.inner.token_to_id(name).filter(|&token| self.spelling(token).1)
    }

    pub(crate) fn spell(&self, tokens: &[Token]) -> Vec<u8> {
        tokens.iter().flat_map(|&token| self.spelling(token).0).copied().collect()
    }

    pub(crate) fn decode(&self, tokens: &[Token]) -> String {
        String::from_utf8_lossy(&self.spell(tokens)).into_owned()
    }

    /// Whether encoding by [`pieces`] gives the same tokens as encoding the whole. BPE cannot merge
    /// across a cut unless some token spans one; the probe covers the normaliser and the pre-tokeniser.
    fn lines_are_independent(&self, json: &Value) -> bool {
        const PROBE: &str = " One: 1.\nTwo  words\n3 left,\n\nfour é\n5\n six \nSeven)\nend\n";
        let spans_a_cut =
            |bytes: &Vec<u8>| bytes.windows(2).any(|pair| pair[0] == b'\n' && pair[1].is_ascii_alphanumeric());
        let eats_spaces = self.inner.get_added_tokens_decoder().values().any(|token| token.rstrip || token.lstrip);
        let by_pieces = pieces(PROBE).enumerate().map(|(index, piece)| match index {
            0 => self.encode_whole(piece),
            _ => self.encode_sequel(piece),
        });
        json["model"]["type"] == "BPE"
            && !eats_spaces
            && !self.spellings.iter().any(spans_a_cut)
            && by_pieces.collect::<Result<Vec<_>>>().map(|parts| parts.concat()) == self.encode_whole(PROBE)
    }
}

/// Cuts after each line break that stands between a visible character and a letter or digit.
fn pieces(text: &str) -> impl Iterator<Item = &str> {
    let is_cut =
        |around: &[u8]| around[0].is_ascii_graphic() && around[1] == b'\n' && around[2].is_ascii_alphanumeric();
    let mut rest = text;
    std::iter::from_fn(move || {
        let piece;
        (piece, rest) = rest.split_at(rest.as_bytes().windows(3).position(is_cut).map_or(rest.len(), |at| at + 2));
        (!piece.is_empty()).then_some(piece)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::checkpoint::Source;

    #[test]
    fn encoding_by_lines_equals_encoding_the_whole() {
        let source = Source::open("HuggingFaceTB/SmolLM2-135M", None, "tokenizer.json").unwrap();
        let tokenizer = Tokenizer::new(&source.text("tokenizer.json").unwrap().unwrap(), &Value::Null).unwrap();
        assert!(tokenizer.lines.is_some());
        let config =
            ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(0), cases: 3000, ..Default::default() };
        proptest!(config, |(text in r"(\n|\n|\r\n| |\t|the|A|7|\.|'s|é|猫|<\|endoftext\|>){0,30}")| {
            let tokens = tokenizer.encode(&text).unwrap();
            prop_assert_eq!(&tokens, &tokenizer.encode_whole(&text).unwrap());
            prop_assert_eq!(tokenizer.decode(&tokens), text);
        });
    }
}
