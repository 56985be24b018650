//! The checkpoint's chat template, rendered as transformers renders it.

use branchwise_lm::{Error, Message, Result};
use jiff::civil::Date;
use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::{Map, Value, json};

use super::added::SPECIAL_TOKENS;
use super::jinja;

pub(crate) struct ChatTemplate {
    /// A template that does not compile fails only the requests that need it.
    environment: Result<Environment<'static>, String>,
    /// The one for conversations that offer tools, which is mostly the same.
    with_tools: Result<Environment<'static>, String>,
    /// The special tokens, and the user's own variables.
    variables: Map<String, Value>,
    eos_token: Option<String>,
    /// The day that it is told, if it asks.
    pub(crate) date: Option<Date>,
}

impl ChatTemplate {
    /// `file` is the text of `chat_template.jinja`, which goes before the template in `tokenizer_config.json`.
    pub(crate) fn new(file: Option<String>, config: &Value, arguments: &Map<String, Value>, today: Date) -> Self {
        let templates = || config["chat_template"].as_array().into_iter().flatten();
        let named = |name: &str| templates().find(|entry| entry["name"] == name)?["template"].as_str();
        let source = file.as_deref().or(named("default")).or(config["chat_template"].as_str());
        let compile = |source: Option<&str>| {
            let missing = "the model has no chat template, or `chat` is false: give it text, or use an instruct model";
            jinja::compile(source.ok_or(missing)?, today)
                .map_err(|error| format!("the model's chat template is not valid: {error}"))
        };
        let special_token = |key: &str| config[key].as_str().or(config[key]["content"].as_str());
        let mut variables: Map<_, _> =
            ["tools", "documents"].into_iter().map(|key| (key.into(), Value::Null)).collect();
        variables.extend(SPECIAL_TOKENS.into_iter().filter_map(|key| Some((key.into(), json!(special_token(key)?)))));
        variables.extend(arguments.clone());
        Self {
            environment: compile(source),
            with_tools: compile(named("tool_use").or(source)),
            variables,
            eos_token: special_token("eos_token").map(str::to_owned),
            date: source.is_some_and(|source| source.contains("strftime_now")).then_some(today),
        }
    }

    pub(crate) fn is_usable(&self) -> bool {
        self.environment.is_ok()
    }

    pub(crate) fn eos_token(&self) -> Option<&str> {
        self.eos_token.as_deref()
    }

    /// The conversation as it stands, whatever the template drops.
    pub(crate) fn render(&self, messages: &[Message], add_generation_prompt: bool) -> Result<String> {
        if messages.is_empty() {
            return Err(Error::Request("the conversation has no messages for the assistant to answer".into()));
        }
        let mut context = self.variables.clone();
        context.extend(messages[0].template_variables.clone());
        let mut conversation = Message::for_template(messages);
        let offers_tools = conversation.get("tools").is_some();
        context.extend(conversation.as_object_mut().map(std::mem::take).unwrap_or_default());
        context.insert("add_generation_prompt".into(), json!(add_generation_prompt));
        let environment = if offers_tools { &self.with_tools } else { &self.environment };
        let environment = environment.as_ref().map_err(|cause| Error::Request(cause.clone()))?;
        let rendered = environment.get_template(jinja::NAME).and_then(|template| template.render(Serde(&context)));
        rendered.map_err(|error| Error::Request(format!("the chat template failed: {error}")))
    }
}
