//! HotpotQA's exact match and F1.

/// An answer's words, in lower case and without punctuation and articles.
pub(super) fn normalised(answer: &str) -> Vec<String> {
    let plain: String = answer.to_lowercase().chars().filter(|c| !c.is_ascii_punctuation()).collect();
    plain.split_whitespace().filter(|word| !["a", "an", "the"].contains(word)).map(str::to_owned).collect()
}

/// A yes or a no is right whole or not at all.
pub(super) fn f1(answer: &str, gold: &str) -> f64 {
    let answer = normalised(answer);
    let gold = normalised(gold);
    let is_closed = |words: &[String]| matches!(words, [only] if ["yes", "no", "noanswer"].contains(&only.as_str()));
    let mut unmatched = gold.clone();
    for word in &answer {
        if let Some(at) = unmatched.iter().position(|other| other == word) {
            unmatched.swap_remove(at);
        }
    }
    let shared = gold.len() - unmatched.len();
    if shared == 0 || answer != gold && (is_closed(&answer) || is_closed(&gold)) {
        return 0.0;
    }
    2.0 * shared as f64 / (answer.len() + gold.len()) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_count_once_each_and_a_yes_only_whole() {
        assert_eq!(normalised("The U.S. Navy!"), ["us", "navy"]);
        assert_eq!(f1("the red red fox", "A red fox."), 0.8);
        assert_eq!((f1("Yes", "yes"), f1("yes, it is", "yes"), f1("", "")), (1.0, 0.0, 0.0));
    }
}
