//! Hands a table to serde. Unlike serde_json's own reader, its errors are values that tell which key is at fault.

use serde::de::value::{MapAccessDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, Expected, IntoDeserializer, MapAccess, Unexpected, Visitor};
use serde_json::Value;

#[derive(Debug, thiserror::Error)]
#[error("{cause:?}")]
pub(crate) struct Fault {
    /// The keys that lead to it, from the innermost outwards.
    pub(crate) keys: Vec<String>,
    pub(crate) cause: Cause,
}

#[derive(Debug)]
pub(crate) enum Cause {
    UnknownKey { known: &'static [&'static str] },
    MissingKey(&'static str),
    BadValue(String),
}

impl From<Cause> for Fault {
    fn from(cause: Cause) -> Self {
        Self { keys: Vec::new(), cause }
    }
}

impl Fault {
    fn under(mut self, key: &str) -> Self {
        self.keys.push(key.into());
        self
    }
}

/// Rust's names of numbers mean nothing to the user.
fn in_words(expected: &dyn Expected) -> String {
    match expected.to_string().as_str() {
        "usize" | "u64" => "a whole number".into(),
        "f64" => "a number".into(),
        other => other.into(),
    }
}

impl de::Error for Fault {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Cause::BadValue(message.to_string()).into()
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = if found == Unexpected::Unit { Unexpected::Other("null") } else { found };
        Self::custom(format!("invalid type: {found}, expected {}", in_words(expected)))
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::custom(format!("invalid value: {found}, expected {}", in_words(expected)))
    }

    fn unknown_variant(found: &str, known: &'static [&'static str]) -> Self {
        let quoted: Vec<_> = known.iter().map(|name| format!("`{name}`")).collect();
        let choices = if quoted.len() > 2 { format!("one of {}", quoted.join(", ")) } else { quoted.join(" or ") };
        Self::custom(format!("unknown value `{found}`, expected {choices}"))
    }

    fn unknown_field(_: &str, known: &'static [&'static str]) -> Self {
        Cause::UnknownKey { known }.into()
    }

    fn missing_field(key: &'static str) -> Self {
        Cause::MissingKey(key).into()
    }
}

pub(crate) struct Reader<'a>(pub(crate) &'a Value);

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::Number(number) => match (number.as_u64(), number.as_i64()) {
                (Some(whole), _) => visitor.visit_u64(whole),
                (None, Some(negative)) => visitor.visit_i64(negative),
                (None, None) => visitor.visit_f64(number.as_f64().unwrap_or(f64::NAN)),
            },
            Value::String(text) => visitor.visit_str(text),
            Value::Array(items) => SeqDeserializer::new(items.iter().map(Reader)).deserialize_any(visitor),
            Value::Object(table) => visitor.visit_map(Entries { rest: table.iter(), current: None }),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self)
    }

    /// A choice may be written in any letter case, and with hyphens.
    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, known: &[&str], visitor: V) -> Result<V::Value, Fault> {
        match self.0 {
            Value::String(text) if known.contains(&text.as_str()) => {
                visitor.visit_enum(text.as_str().into_deserializer())
            }
            Value::String(text) => visitor.visit_enum(text.trim().to_lowercase().replace('-', "_").into_deserializer()),
            Value::Object(table) => {
                visitor.visit_enum(MapAccessDeserializer::new(Entries { rest: table.iter(), current: None }))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map struct identifier ignored_any
    }
}

impl IntoDeserializer<'_, Fault> for Reader<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct Entries<'a> {
    rest: serde_json::map::Iter<'a>,
    current: Option<(&'a String, &'a Value)>,
}

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = Fault;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Fault> {
        self.current = self.rest.next();
        let Some((key, _)) = self.current else { return Ok(None) };
        seed.deserialize(key.as_str().into_deserializer()).map(Some).map_err(|fault: Fault| fault.under(key))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Fault> {
        let (key, value) = self.current.ok_or_else(|| <Fault as de::Error>::custom("a value has no key"))?;
        seed.deserialize(Reader(value)).map_err(|fault| fault.under(key))
    }
}

/// Reads nothing, and fails with the keys that a struct asks it for.
pub(crate) struct KeyLister;

impl<'de> Deserializer<'de> for KeyLister {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Fault> {
        Err(Cause::UnknownKey { known: &[] }.into())
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        known: &'static [&'static str],
        _: V,
    ) -> Result<V::Value, Fault> {
        Err(Cause::UnknownKey { known }.into())
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
