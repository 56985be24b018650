//! The checkpoint's chat template, rendered as transformers renders it.

use branchwise_lm::{Error, Message, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, ErrorKind};
use serde_json::{Map, Value, json};

/// Marks where a partly written assistant turn ends. Its space shows whether the template trims.
const OPEN_END: &str = "BRANCHWISE_OPEN_END ";

pub(crate) struct ChatTemplate {
    /// A template that does not compile fails only the requests that need it.
    environment: Result<Environment<'static>, String>,
    special_tokens: Map<String, Value>,
}

impl ChatTemplate {
    /// `file` is the text of `chat_template.jinja`, which goes before the template in `tokenizer_config.json`.
    pub(crate) fn new(file: Option<String>, config: &Value) -> Self {
        let named = config["chat_template"].as_array().into_iter().flatten().find(|entry| entry["name"] == "default");
        let inline = named.map_or(&config["chat_template"], |entry| &entry["template"]).as_str();
        let environment = match file.as_deref().or(inline) {
            Some(source) => compile(source).map_err(|error| format!("the model's chat template is not valid: {error}")),
            None => Err("the model has no chat template: give it text, or use an instruct model".into()),
        };
        let special_tokens = ["bos_token", "eos_token", "unk_token", "pad_token"].into_iter().filter_map(|key| {
            let text = config[key].as_str().or(config[key]["content"].as_str())?;
            Some((key.to_owned(), json!(text)))
        });
        Self { environment, special_tokens: special_tokens.collect() }
    }

    pub(crate) fn is_usable(&self) -> bool {
        self.environment.is_ok()
    }

    pub(crate) fn eos_token(&self) -> Option<&str> {
        self.special_tokens.get("eos_token")?.as_str()
    }

    /// The text from which the assistant goes on writing.
    pub(crate) fn render_open(&self, messages: &[Message]) -> Result<String> {
        let mut messages = messages.to_vec();
        let Some(last) = messages.last_mut().filter(|last| last.role == "assistant") else {
            return self.render(&messages, true);
        };
        last.content.push_str(OPEN_END);
        let text = self.render(&messages, false)?;
        let end = text.rfind(OPEN_END.trim_end()).ok_or_else(|| {
            Error::Request("the chat template drops the assistant turn that should be continued".into())
        })?;
        Ok(if text[end..].starts_with(OPEN_END) { &text[..end] } else { text[..end].trim_end() }.to_owned())
    }

    pub(crate) fn render(&self, messages: &[Message], add_generation_prompt: bool) -> Result<String> {
        if messages.is_empty() {
            return Err(Error::Request("the conversation has no messages".into()));
        }
        let environment = self.environment.as_ref().map_err(|cause| Error::Request(cause.clone()))?;
        let mut context = self.special_tokens.clone();
        context.insert("messages".into(), json!(messages));
        context.insert("add_generation_prompt".into(), json!(add_generation_prompt));
        context.extend(["tools", "documents"].map(|key| (key.to_owned(), Value::Null)));
        let rendered = environment.get_template("chat").and_then(|template| template.render(Serde(&context)));
        rendered.map_err(|error| Error::Request(format!("the chat template failed: {error}")))
    }
}

fn compile(source: &str) -> Result<Environment<'static>, minijinja::Error> {
    let invalid = |message: String| minijinja::Error::new(ErrorKind::InvalidOperation, message);
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", move |message: String| Err::<String, _>(invalid(message)));
    environment.add_function("strftime_now", move |format: &str| {
        jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now()).map_err(|error| invalid(error.to_string()))
    });
    // transformers' `tojson` does not escape HTML. Only text reaches it here, so indentation is moot.
    environment.add_filter("tojson", move |value: minijinja::Value, _: Kwargs| {
        serde_json::to_string(&value).map_err(|error| invalid(error.to_string()))
    });
    // `{% generation %}` only marks text for training.
    let marks = regex::Regex::new(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})").expect("a valid pattern");
    environment.add_template_owned("chat", marks.replace_all(source, "${1}with${2}").into_owned())?;
    Ok(environment)
}
