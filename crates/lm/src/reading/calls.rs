//! Reads calls in each family's form. It follows their grammar, so a mark within an argument is text.

use serde_json::Value;

use super::literal;
use super::said::{Call, Halt};
use super::typing::Allowed;
use crate::chat::function_of;
use crate::marks::{CallForm, part, without_partial};

/// The keys that a call without a mark may have. Any other shows that the object is an answer.
const CALL_KEYS: [&str; 5] = ["name", "arguments", "parameters", "type", "id"];

/// A way through a reply's calls.
pub(super) struct Scan<'a> {
    text: &'a str,
    at: usize,
    tools: &'a [Value],
    /// Whether no more text will come.
    is_whole: bool,
    pub(super) calls: Vec<Call>,
    /// The call within which the text ends.
    pub(super) begun: Option<Call>,
}

impl<'a> Scan<'a> {
    pub(super) fn new(text: &'a str, at: usize, tools: &'a [Value], is_whole: bool) -> Self {
        Self { text, at, tools, is_whole, calls: Vec::new(), begun: None }
    }

    /// Reads the calls after an opening mark, or at the start of an answer if there is none. Gives where they end.
    pub(super) fn block(&mut self, opened: Option<CallForm>) -> Result<usize, Halt> {
        let is_list = self.eat("[")?;
        self.call(opened)?;
        loop {
            let end = self.at;
            let _separator = self.eat(",")? || self.eat(";")?;
            match self.call(opened) {
                Ok(()) => continue,
                Err(Halt::Unfinished) if !self.is_whole => return Err(Halt::Unfinished),
                Err(_) => self.at = end,
            }
            self.begun = None;
            break;
        }
        if is_list {
            self.eat("]")?;
        }
        self.eat(opened.map_or("", CallForm::closes))?;
        self.skip_space();
        Ok(self.at)
    }

    /// Reads the arguments of a call whose name stood before them. Gives where they end.
    pub(super) fn arguments_of(&mut self, name: &str) -> Result<usize, Halt> {
        self.begin(name, self.at);
        self.object()?;
        self.end()?;
        Ok(self.at)
    }

    fn call(&mut self, opened: Option<CallForm>) -> Result<(), Halt> {
        self.skip_space();
        match opened {
            _ if self.rest().starts_with('{') => self.json_call(opened.is_some()),
            _ if self.rest().is_empty() => Err(Halt::Unfinished),
            Some(CallForm::Json) => self.call_with_parameters(),
            Some(CallForm::Python | CallForm::Bare) => self.python_call(),
            Some(CallForm::MistralList) if self.calls.is_empty() => self.named_call(),
            _ => Err(Halt::Malformed),
        }
    }

    /// `{"name": …, "arguments": …}`. Without a mark, only a tool's name and its arguments tell it from other JSON.
    fn json_call(&mut self, is_marked: bool) -> Result<(), Halt> {
        let start = self.at;
        let mut arguments = None;
        self.expect("{")?;
        loop {
            let Value::String(key) = self.json()? else { return Err(Halt::Malformed) };
            if !is_marked && !CALL_KEYS.contains(&&*key) {
                return Err(Halt::Malformed);
            }
            self.expect(":")?;
            match &*key {
                "name" if self.begun.is_none() => {
                    let Value::String(name) = self.json()? else { return Err(Halt::Malformed) };
                    if !is_marked && self.parameters_of(&name).is_none() {
                        return Err(Halt::Malformed);
                    }
                    self.begin(&name, start);
                    self.write(arguments.as_deref().unwrap_or_default());
                }
                "arguments" | "parameters" if arguments.is_none() => arguments = Some(self.object()?),
                _ => drop(self.json()?),
            }
            if !self.eat(",")? {
                break;
            }
        }
        self.expect("}")?;
        if arguments.is_none() {
            if !is_marked {
                return Err(Halt::Malformed);
            }
            self.write("{}");
        }
        self.end()
    }

    /// `name[ARGS]{…}`
    fn named_call(&mut self) -> Result<(), Halt> {
        let name = self.name()?;
        if self.eat(part::ID)? {
            self.name()?;
        }
        self.expect(part::ARGUMENTS)?;
        self.arguments_of(name).map(drop)
    }

    /// `name(key=value, …)`
    fn python_call(&mut self) -> Result<(), Halt> {
        let start = self.at;
        let name = self.name()?;
        self.expect("(")?;
        self.begin(name, start);
        self.write("{");
        let mut separator = "";
        while !self.eat(")")? {
            let key = self.name()?;
            self.expect("=")?;
            let (value, length) = literal::leading(self.rest())?;
            self.at += length;
            self.write(&format!("{separator}{}: {value}", Value::from(key)));
            self.eat(",")?;
            separator = ", ";
        }
        self.write("}");
        self.end()
    }

    /// `<function=name><parameter=key>value</parameter></function>`
    fn call_with_parameters(&mut self) -> Result<(), Halt> {
        let start = self.at;
        self.expect(part::FUNCTION[0])?;
        let name = self.up_to('>')?;
        let parameters = self.parameters_of(name).unwrap_or(&Value::Null);
        self.begin(name, start);
        self.write("{");
        let mut separator = "";
        while self.eat(part::PARAMETER[0])? {
            let key = self.up_to('>')?;
            self.write(&format!("{separator}{}: ", Value::from(key)));
            self.parameter(&Allowed::of(parameters, key))?;
            separator = ", ";
        }
        self.expect(part::FUNCTION[1])?;
        self.write("}");
        self.end()
    }

    /// A value ends at the first closing tag after which another parameter begins or the function ends.
    fn parameter(&mut self, allowed: &Allowed<'_>) -> Result<(), Halt> {
        let closing = part::PARAMETER[1];
        let sequels = [part::PARAMETER[0], part::FUNCTION[1]];
        let rest = self.rest();
        let value_before = |end: usize| {
            let value = rest[..end].strip_prefix('\n').unwrap_or(&rest[..end]);
            value.strip_suffix('\n').unwrap_or(value)
        };
        let mut settled = without_partial(rest, &[closing]).len();
        for (end, _) in rest.match_indices(closing) {
            let after = rest[end + closing.len()..].trim_start();
            if sequels.iter().any(|sequel| after.starts_with(sequel)) {
                self.write(&allowed.read(value_before(end)));
                self.at += end + closing.len();
                return Ok(());
            } else if sequels.iter().any(|sequel| sequel.starts_with(after)) {
                settled = end;
                break;
            }
        }
        if allowed.is_always_text() {
            let quoted = Value::from(value_before(settled)).to_string();
            self.write(&quoted[..quoted.len() - 1]);
        }
        Err(Halt::Unfinished)
    }

    /// A JSON object, or a string that holds one. It is added to the arguments of the call that is begun.
    fn object(&mut self) -> Result<String, Halt> {
        self.skip_space();
        let rest = self.rest();
        let text = match self.json() {
            Ok(Value::Object(_)) => rest[..rest.len() - self.rest().len()].to_owned(),
            Ok(Value::Null) => "{}".into(),
            Ok(Value::String(inner)) if serde_json::from_str(&inner).is_ok_and(|value: Value| value.is_object()) => {
                inner
            }
            Ok(_) => return Err(Halt::Malformed),
            Err(halt) => {
                if halt == Halt::Unfinished && rest.starts_with('{') {
                    self.write(rest);
                }
                return Err(halt);
            }
        };
        self.write(&text);
        Ok(text)
    }

    fn json(&mut self) -> Result<Value, Halt> {
        let mut values = serde_json::Deserializer::from_str(self.rest()).into_iter();
        let value = values.next().ok_or(Halt::Unfinished)?;
        let value = value.map_err(|error| if error.is_eof() { Halt::Unfinished } else { Halt::Malformed })?;
        self.at += values.byte_offset();
        Ok(value)
    }

    fn name(&mut self) -> Result<&'a str, Halt> {
        self.skip_space();
        let rest = self.rest();
        let length = rest.find(|c: char| !c.is_alphanumeric() && !"_-.:/".contains(c)).ok_or(Halt::Unfinished)?;
        self.at += length;
        if length == 0 { Err(Halt::Malformed) } else { Ok(&rest[..length]) }
    }

    /// The text before a character on the same line.
    fn up_to(&mut self, end: char) -> Result<&'a str, Halt> {
        let rest = self.rest();
        let length = rest.find([end, '\n']).ok_or(Halt::Unfinished)?;
        self.at += length + 1;
        if rest[length..].starts_with(end) { Ok(&rest[..length]) } else { Err(Halt::Malformed) }
    }

    /// Passes over white space and this text, if it comes next.
    fn eat(&mut self, wanted: &str) -> Result<bool, Halt> {
        match self.expect(wanted) {
            Err(Halt::Unfinished) if !self.is_whole => Err(Halt::Unfinished),
            outcome => Ok(outcome.is_ok()),
        }
    }

    fn expect(&mut self, wanted: &str) -> Result<(), Halt> {
        let rest = self.rest().trim_start();
        let Some(after) = rest.strip_prefix(wanted) else {
            return Err(if wanted.starts_with(rest) { Halt::Unfinished } else { Halt::Malformed });
        };
        self.at = self.text.len() - after.len();
        Ok(())
    }

    fn skip_space(&mut self) {
        self.at = self.text.len() - self.rest().trim_start().len();
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn parameters_of(&self, name: &str) -> Option<&'a Value> {
        self.tools.iter().map(function_of).find(|tool| tool["name"] == name).map(|tool| &tool["parameters"])
    }

    fn begin(&mut self, name: &str, at: usize) {
        self.begun = Some(Call { name: name.into(), arguments: String::new(), at });
    }

    fn write(&mut self, arguments: &str) {
        if let Some(call) = &mut self.begun {
            call.arguments += arguments;
        }
    }

    fn end(&mut self) -> Result<(), Halt> {
        self.calls.push(self.begun.take().ok_or(Halt::Malformed)?);
        Ok(())
    }
}
