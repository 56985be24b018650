//! `/v1/responses`. Nothing is stored, so each request has its whole conversation.

mod input;
mod output;

use axum::extract::State;
use axum::response::Response;
use axum::response::sse::Event;
use branchwise_input::Table;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use self::input::{Input, as_chat_tool};
use self::output::Output;
use crate::conversation::{Conversation, Growth};
use crate::fault::json_response;
use crate::forms::Format;
use crate::queue::Body;
use crate::request::Wishes;
use crate::response::{begun, now, send_events};
use crate::tools::Tools;
use crate::{Fault, Result, Shared};

/// The fields of a request that its response repeats.
const REPEATED: [&str; 7] =
    ["instructions", "max_output_tokens", "metadata", "reasoning", "temperature", "text", "top_p"];

#[derive(Deserialize)]
struct Request {
    input: Input,
    instructions: Option<String>,
    tools: Option<Vec<Value>>,
    tool_choice: Option<Value>,
    parallel_tool_calls: Option<bool>,
    max_output_tokens: Option<usize>,
    text: Option<Text>,
    reasoning: Option<Reasoning>,
    chat_template_kwargs: Option<Table>,
    include: Option<Vec<String>>,
    prompt: Option<Value>,
}

#[derive(Deserialize)]
struct Text {
    format: Option<Format>,
}

#[derive(Deserialize)]
struct Reasoning {
    effort: Option<String>,
}

impl Request {
    fn check(&self, wishes: &Wishes) -> Result<()> {
        if wishes.sampling.n > 1 {
            Err(Fault::of("n", "a response has one reply"))
        } else if self.include.iter().flatten().any(|wanted| wanted.ends_with("logprobs")) {
            Err(Fault::of("include", "log-probabilities come with chat completions"))
        } else if self.prompt.is_some() {
            Err(Fault::of("prompt", "no prompts are stored, so send the whole conversation as `input`"))
        } else {
            Ok(())
        }
    }

    /// The response before it has any output.
    fn empty_response(&self, given: &Table, model: &str) -> Value {
        let mut response = json!({
            "id": format!("resp_{:032x}", rand::random::<u128>()), "object": "response", "created_at": now(),
            "model": model, "status": "in_progress", "output": [], "error": null, "incomplete_details": null,
            "usage": null, "store": false, "tools": self.tools.as_deref().unwrap_or_default(),
            "tool_choice": self.tool_choice.as_ref().unwrap_or(&json!("auto")),
            "parallel_tool_calls": self.parallel_tool_calls != Some(false),
        });
        for key in REPEATED {
            response[key] = given.get(key).cloned().unwrap_or_default();
        }
        response
    }

    fn into_conversation(self) -> Result<Conversation> {
        let offered = self.tools.into_iter().flatten().map(as_chat_tool).collect::<Result<_>>()?;
        let choice =
            self.tool_choice.map(|choice| if choice.is_object() { json!({"function": choice}) } else { choice });
        Ok(Conversation {
            field: "input",
            messages: self.input.into_messages(self.instructions)?,
            tools: Tools { offered, choice, is_parallel: self.parallel_tool_calls != Some(false) },
            reasoning_effort: self.reasoning.and_then(|reasoning| reasoning.effort),
            template_variables: self.chat_template_kwargs.unwrap_or_default(),
        })
    }
}

pub(crate) async fn respond(State(service): Shared, body: Body) -> Result<Response> {
    let mut request: Request = body.read()?;
    let mut wishes = Wishes::read(&body, &service, request.max_output_tokens.unwrap_or(usize::MAX), None)?;
    request.check(&wishes)?;
    if let Some(format) = request.text.take().and_then(|text| text.format)
        && let Some(constraint) = format.constraint("text.format")?
        && wishes.sampling.constraint.replace(constraint).is_some()
    {
        return Err(Fault::of("text.format", "a reply can have one constraint, and another field gives one too"));
    }
    let mut output = Output::new(request.empty_response(&body.read()?, &wishes.model), wishes.streams);
    let mut ticket = service.queue.admit(body, wishes.sequences())?;
    let mut growths = request.into_conversation()?.answer(&service, &mut wishes, &mut ticket).await?;
    if !wishes.streams {
        while let Some(growth) = growths.try_next().await? {
            output.add(growth);
        }
        return Ok(json_response(&output.response));
    }
    let growths = begun(growths, &wishes).await?;
    let opening = output.take_events();
    let events = growths.flat_map(move |growth: Result<Growth>| {
        match growth {
            Ok(growth) => output.add(growth),
            Err(fault) => output.fail(&fault),
        }
        stream::iter(output.take_events())
    });
    let named =
        |event: Value| Event::default().event(event["type"].as_str().unwrap_or_default()).data(event.to_string());
    Ok(send_events(stream::iter(opening).chain(events).map(named), ticket))
}
