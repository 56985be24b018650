//! Errors, in the form of OpenAI's.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

pub(crate) type Result<T, E = Fault> = std::result::Result<T, E>;

/// A message may repeat what the request said.
const MESSAGE_CHARACTERS: usize = 1000;

#[derive(Debug)]
pub(crate) struct Fault {
    status: StatusCode,
    message: String,
    param: Option<String>,
    code: Option<&'static str>,
}

impl Fault {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into().chars().take(MESSAGE_CHARACTERS).collect(), param: None, code: None }
    }

    /// A field of the request is at fault.
    pub(crate) fn of(param: &str, cause: impl std::fmt::Display) -> Self {
        Self { param: Some(param.into()), ..Self::new(StatusCode::BAD_REQUEST, format!("{param}: {cause}")) }
    }

    pub(crate) fn no_model(asked: &str, served: &str) -> Self {
        let fault = Self::of("model", format!("this serves `{served}`, not `{asked}`"));
        Self { status: StatusCode::NOT_FOUND, ..fault.with_code("model_not_found") }
    }

    pub(crate) fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    pub(crate) fn body(&self) -> Value {
        let kind = match self.status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        json!({"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}})
    }
}

pub(crate) fn json_response(body: &impl serde::Serialize) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], serde_json::to_vec(body).unwrap_or_default()).into_response()
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let mut response = (self.status, json_response(&self.body())).into_response();
        if self.status == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(1));
        }
        response
    }
}

impl From<branchwise_lm::Error> for Fault {
    fn from(error: branchwise_lm::Error) -> Self {
        let is_theirs = matches!(error, branchwise_lm::Error::Request(_));
        Self::new(if is_theirs { StatusCode::BAD_REQUEST } else { StatusCode::SERVICE_UNAVAILABLE }, error.to_string())
    }
}

impl From<branchwise_task::Error> for Fault {
    fn from(error: branchwise_task::Error) -> Self {
        match error {
            branchwise_task::Error::Model(error) => error.into(),
            branchwise_task::Error::Search(branchwise_search::Error::Hook(error)) => error
                .downcast::<branchwise_lm::Error>()
                .map_or_else(|other| Self::of("search", other), |own| (*own).into()),
            other => Self::of("search", other),
        }
    }
}
