//! Keeping a text within a limit.

/// At most about `limit` bytes of a text: its start and its end.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.into();
    }
    let border = |at: usize| (0..=at).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0);
    let start = &text[..border(limit / 2)];
    let end = &text[border(text.len() - limit / 2)..];
    format!("{start}\n[{} bytes left out]\n{end}", text.len() - start.len() - end.len())
}
