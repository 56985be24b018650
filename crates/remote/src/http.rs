//! JSON over HTTP, with bounded concurrency, timeouts and retries.

use std::error::Error as _;
use std::time::{Duration, SystemTime};

use branchwise_lm::{Error, Result};
use reqwest::{Client, Response, StatusCode, Url, header};
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::ServerSettings;
use crate::keys::{KEY_VARIABLE, key_for, key_in};

const MAX_REPLY_MIB: usize = 256;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A server that asks for a longer wait than this has given up on us for now.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);

pub(crate) struct Http {
    client: Client,
    /// Without `/v1` or a final slash.
    pub(crate) root: String,
    /// What takes the place of `/v1` in a path.
    api: &'static str,
    key: Option<String>,
    /// For when the server refuses us.
    key_advice: String,
    room: Semaphore,
    retries: u32,
}

enum Failure {
    /// It may pass, perhaps after the wait that the server asked for.
    Passing(String, Option<Duration>),
    Lasting(Error),
}

impl Http {
    pub(crate) fn new(settings: &ServerSettings) -> Result<Self> {
        let url = Url::parse(settings.url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(|| Error::Load("url must look like http://localhost:8000/v1".into()))?;

        let timeout = Duration::try_from_secs_f64(settings.timeout).ok().filter(|timeout| !timeout.is_zero());
        if url.password().is_some() || !url.username().is_empty() || url.query().is_some() {
            let cause = "url would be written to the run folder, so it cannot hold a password or a query";
            return Err(Error::Load(format!("{cause}: put the key in {KEY_VARIABLE}")));
        } else if settings.connections == 0 || timeout.is_none() {
            return Err(Error::Load("connections and timeout must be above zero".into()));
        }
        let key = key_for(settings)?;
        let key_advice = match settings.key_variable.as_deref() {
            Some(variable) if key.is_some() => format!("put its key in {variable}"),
            None if key.is_some() || key_in(KEY_VARIABLE).is_none() => format!("put its key in {KEY_VARIABLE}"),
            _ => "it was sent no key: name the variable that holds its own in `key_variable`".into(),
        };
        let builder = Client::builder().timeout(timeout.unwrap_or_default()).connect_timeout(Duration::from_secs(10));
        let is_local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        let client = if is_local { builder.no_proxy() } else { builder }.build();
        Ok(Self {
            client: client.map_err(|error| Error::Load(format!("cannot set up HTTP: {error}")))?,
            root: url.as_str().trim_end_matches('/').trim_end_matches("/v1").to_owned(),
            api: "/v1",
            key,
            key_advice,
            room: Semaphore::new(settings.connections.min(1 << 16)),
            retries: settings.retries,
        })
    }

    /// The server's list of models. OpenAI's API is under `/v1`, or else right at the address.
    pub(crate) async fn find_models(&mut self) -> Result<Vec<Value>> {
        let list = |reply: &Value| reply["data"].as_array().cloned();
        let first = self.ask("/v1/models", None, list).await;
        if first.is_err()
            && let Some(models) = self.send("/models", None).await.ok().as_ref().and_then(list)
        {
            self.api = "";
            return Ok(models);
        }
        first
    }

    fn url_of(&self, path: &str) -> String {
        match path.strip_prefix("/v1") {
            Some(rest) => format!("{}{}{rest}", self.root, self.api),
            None => format!("{}{path}", self.root),
        }
    }

    /// Posts `body`, or gets if there is none. `read` takes the reply apart; what it cannot read is asked for again.
    pub(crate) async fn ask<T>(
        &self,
        path: &str,
        body: Option<&Value>,
        read: impl Fn(&Value) -> Option<T>,
    ) -> Result<T> {
        // The place is kept while waiting, so that a server that is overloaded gets less.
        let _place = self.room.acquire().await;
        let mut tries = 0;
        loop {
            let (cause, wait) = match self.send(path, body).await.map(|reply| (read(&reply), reply)) {
                Ok((Some(value), _)) => return Ok(value),
                Ok((None, reply)) => (format!("an unexpected reply: {}", self.excerpt(&reply.to_string())), None),
                Err(Failure::Passing(cause, wait)) => (cause, wait),
                Err(Failure::Lasting(error)) => return Err(error),
            };
            tries += 1;
            if tries > self.retries || wait > Some(LONGEST_RETRY_AFTER) {
                return Err(Error::Backend(format!("{} failed {tries} times, last with {cause}", self.url_of(path))));
            }
            tracing::debug!("retrying {path} after {cause}");
            let pause = FIRST_PAUSE.saturating_mul(1 << (tries - 1).min(16)).min(LONGEST_PAUSE);
            tokio::time::sleep(pause.mul_f64(rand::random_range(0.5..1.0)).max(wait.unwrap_or_default())).await;
        }
    }

    /// Gets a page that the server may not have. It is asked for again only if the server is in trouble.
    pub(crate) async fn optional(&self, path: &str) -> Result<Value> {
        match self.send(path, None).await {
            Ok(reply) => Ok(reply),
            Err(Failure::Lasting(_)) => Ok(Value::Null),
            Err(Failure::Passing(..)) => match self.ask(path, None, |reply| Some(reply.clone())).await {
                Err(Error::Request(_)) => Ok(Value::Null),
                outcome => outcome,
            },
        }
    }

    /// Posts `body` without trying again. `None` if that fails in any way.
    pub(crate) async fn once(&self, path: &str, body: &Value) -> Option<Value> {
        let _place = self.room.acquire().await;
        self.send(path, Some(body)).await.ok()
    }

    async fn send(&self, path: &str, body: Option<&Value>) -> Result<Value, Failure> {
        let url = self.url_of(path);
        let mut request = body.map_or_else(|| self.client.get(&url), |body| self.client.post(&url).json(body));
        if let Some(key) = &self.key {
            request = request.bearer_auth(key);
        }
        let response = request.send().await.map_err(broken)?;
        let status = response.status();
        let wait = retry_after(&response);
        let text = read_body(response, &url).await?;
        let reply = serde_json::from_str::<Value>(&text);
        if status.is_success() {
            return reply.map_err(|error| Failure::Passing(format!("a reply that is not whole JSON ({error})"), None));
        }
        let reply = reply.unwrap_or_default();
        let said = [&reply["error"]["message"], &reply["error"], &reply["message"]].into_iter().find_map(Value::as_str);
        let cause = format!("{status}: {}", self.excerpt(said.unwrap_or(&text)));
        Err(match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Failure::Lasting(Error::Backend(format!("{url} answered {cause}; {}", self.key_advice)))
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT => Failure::Passing(cause, wait),
            _ if status.is_server_error() => Failure::Passing(cause, wait),
            _ => Failure::Lasting(Error::Request(format!("{url} answered {cause}"))),
        })
    }

    /// The start of what a server said. Errors end up in the run folder, and a server may repeat the key.
    fn excerpt(&self, text: &str) -> String {
        let without_key = match &self.key {
            Some(key) => text.replace(key, "[key]"),
            None => text.to_owned(),
        };
        without_key.chars().take(400).collect()
    }
}

async fn read_body(mut response: Response, url: &str) -> Result<String, Failure> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        if body.len() + chunk.len() > MAX_REPLY_MIB << 20 {
            return Err(Failure::Lasting(Error::Backend(format!(
                "{url} sent more than the limit of {MAX_REPLY_MIB} MiB"
            ))));
        }
        body.extend(chunk);
    }
    Ok(String::from_utf8_lossy(&body).into_owned())
}

fn broken(error: reqwest::Error) -> Failure {
    let deepest = std::iter::successors(error.source(), |&cause| cause.source()).last();
    let cause = deepest.map_or_else(|| error.to_string(), ToString::to_string);
    Failure::Passing(
        if error.is_timeout() { "a timeout".into() } else { format!("a broken connection ({cause})") },
        None,
    )
}

/// The header holds seconds or a date.
fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    }
}
