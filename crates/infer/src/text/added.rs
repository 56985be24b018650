//! The tokens that only `tokenizer_config.json` declares. transformers adds them to the tokenizer, and so must we.

use serde_json::{Value, json};
use tokenizers::{AddedToken, Tokenizer};

/// The keys that each name one special token.
pub(super) const SPECIAL_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

/// Adds them, and gives all added tokens as `tokenizer.json` lists them.
pub(super) fn add_declared(tokenizer: &mut Tokenizer, config: &Value) -> tokenizers::Result<Value> {
    let mut numbered: Vec<_> = config["added_tokens_decoder"].as_object().into_iter().flatten().collect();
    numbered.sort_by_key(|(id, _)| id.parse::<u32>().ok());
    let numbered = numbered.into_iter().filter_map(|(_, entry)| token(entry, entry["special"] == true));
    let lists = ["additional_special_tokens", "extra_special_tokens"].map(|key| config[key].as_array());
    let named = SPECIAL_TOKENS.iter().map(|key| &config[key]).chain(lists.into_iter().flatten().flatten());
    let known = tokenizer.get_added_vocabulary().get_vocab();
    let mut missing: Vec<AddedToken> = Vec::new();
    for declared in numbered.chain(named.filter_map(|entry| token(entry, true))) {
        if !known.contains_key(&declared.content) && missing.iter().all(|other| other.content != declared.content) {
            missing.push(declared);
        }
    }
    if !missing.is_empty() {
        tokenizer.add_tokens(missing)?;
    }
    let all = tokenizer.get_added_tokens_decoder();
    Ok(all.iter().map(|(id, token)| json!({"id": id, "content": token.content, "special": token.special})).collect())
}

fn token(entry: &Value, is_special: bool) -> Option<AddedToken> {
    let token = AddedToken::from(entry.as_str().or(entry["content"].as_str())?, is_special);
    let is_normalized = entry["normalized"].as_bool().unwrap_or(!is_special);
    let has = |flag: &str| entry[flag] == true;
    Some(token.normalized(is_normalized).lstrip(has("lstrip")).rstrip(has("rstrip")).single_word(has("single_word")))
}
