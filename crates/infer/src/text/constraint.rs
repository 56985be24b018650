//! Compiles constraints into llguidance matchers over the model's vocabulary.

use std::sync::Arc;

use branchwise_lm::{Constraint, Error, Result, Token};
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};
use parking_lot::Mutex;
use serde_json::json;

use super::Tokenizer;

/// How many compiled constraints are kept. A search asks for the same few again and again.
const KEPT: usize = 64;

pub(crate) struct Grammars {
    factory: ParserFactory,
    recent: Mutex<Vec<(Constraint, Matcher)>>,
}

impl Grammars {
    pub(crate) fn new(tokenizer: Arc<Tokenizer>, vocab_size: usize, eos: &[Token]) -> Result<Self> {
        let &first = eos.first().ok_or_else(|| fault("the model has no end-of-text token"))?;
        let mut spellings = tokenizer.spellings.clone();
        spellings.resize(vocab_size, Vec::new());
        let trie = TokTrie::from(&TokRxInfo::new(vocab_size as u32, first), &spellings).with_eos_tokens(eos);
        let vocabulary: TokEnv = Arc::new(Vocabulary { tokenizer, trie });
        let mut factory = ParserFactory::new_simple(&vocabulary).map_err(fault)?;
        factory.quiet();
        Ok(Self { factory, recent: Mutex::default() })
    }

    pub(crate) fn matcher(&self, constraint: &Constraint) -> Result<Matcher> {
        let recent = || self.recent.lock();
        if let Some((_, matcher)) = recent().iter().find(|(known, _)| known == constraint) {
            return Ok(matcher.deep_clone());
        }
        let matcher = Matcher::new(Ok(self.factory.create_parser(grammar(constraint)?).map_err(fault)?));
        let mut recent = recent();
        recent.insert(0, (constraint.clone(), matcher.deep_clone()));
        recent.truncate(KEPT);
        Ok(matcher)
    }
}

fn grammar(constraint: &Constraint) -> Result<TopLevelGrammar> {
    Ok(match constraint {
        Constraint::JsonSchema(schema) => {
            let mut schema = if schema == true { json!({}) } else { schema.clone() };
            // With one fixed layout the punctuation is forced, and a model cannot lose itself in white space.
            let layout = json!({"whitespace_flexible": false, "item_separator": ", ", "key_separator": ": "});
            schema
                .as_object_mut()
                .ok_or_else(|| fault("a JSON Schema must be an object"))?
                .entry("x-guidance")
                .or_insert(layout);
            TopLevelGrammar::from_json_schema(schema)
        }
        other => TopLevelGrammar::from_regex(&other.as_regex().ok_or_else(|| fault("its kind is not supported"))?),
    })
}

fn fault(cause: impl std::fmt::Display) -> Error {
    Error::Request(format!("cannot use the constraint: {cause}"))
}

struct Vocabulary {
    tokenizer: Arc<Tokenizer>,
    trie: TokTrie,
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    /// The usual tokens for forced bytes, unless they would spell something else or a special token.
    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<Token> {
        let usual = std::str::from_utf8(bytes).ok().and_then(|text| self.tokenizer.encode_sequel(text).ok());
        let spells = |tokens: &Vec<Token>| tokens.iter().flat_map(|&token| self.trie.token(token)).eq(bytes);
        usual.filter(spells).unwrap_or_else(|| self.trie.greedy_tokenize(bytes))
    }
}
