//! Values that are written as in Python or in JSON, as some templates print arguments.

use std::str::CharIndices;

use serde_json::Value;

use super::said::Halt;

/// The value before the first `,` or `)` outside brackets, as JSON, and the length of its text.
pub(super) fn leading(text: &str) -> Result<(String, usize), Halt> {
    let mut json = String::new();
    let mut depth = 0;
    let mut characters = text.char_indices();
    while let Some((at, character)) = characters.next() {
        let constant = [("True", "true"), ("False", "false"), ("None", "null")]
            .into_iter()
            .find(|(python, _)| text[at..].starts_with(python));
        if let Some((python, spelt)) = constant {
            json += spelt;
            characters.nth(python.len() - 2);
            continue;
        }
        match character {
            ',' | ')' if depth == 0 => {
                serde_json::from_str::<Value>(&json).map_err(|_| Halt::Malformed)?;
                return Ok((json.trim().into(), at));
            }
            '\'' | '"' => copy_string(character, &mut characters, &mut json)?,
            '[' | '(' | '{' => {
                depth += 1;
                json.push(if character == '{' { '{' } else { '[' });
            }
            ']' | ')' | '}' => {
                depth -= 1;
                json.push(if character == '}' { '}' } else { ']' });
            }
            other => json.push(other),
        }
    }
    Err(Halt::Unfinished)
}

/// A whole text as JSON, if it is one value.
pub(super) fn whole(text: &str) -> Option<String> {
    let (json, length) = leading(&format!("{text},")).ok()?;
    (length == text.len()).then_some(json)
}

fn copy_string(quote: char, characters: &mut CharIndices<'_>, json: &mut String) -> Result<(), Halt> {
    let mut next = || characters.next().map(|(_, character)| character).ok_or(Halt::Unfinished);
    json.push('"');
    loop {
        let character = match next()? {
            closing if closing == quote => break,
            '\\' => match next()? {
                '\'' => '\'',
                letter @ ('x' | 'U') => {
                    let digits = (0..if letter == 'x' { 2 } else { 8 }).map(|_| next());
                    let number = u32::from_str_radix(&digits.collect::<Result<String, _>>()?, 16);
                    number.ok().and_then(char::from_u32).ok_or(Halt::Malformed)?
                }
                same_in_json => {
                    json.extend(['\\', same_in_json]);
                    continue;
                }
            },
            plain => plain,
        };
        let quoted = Value::from(character.to_string()).to_string();
        *json += &quoted[1..quoted.len() - 1];
    }
    json.push('"');
    Ok(())
}
