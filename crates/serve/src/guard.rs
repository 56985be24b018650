//! Who may call: whoever has the key, or without one, programs on this machine. Never a web page.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use crate::{Fault, Result, Shared};

/// Whether a request names this machine as its host. A web page that points a name of its own at loopback does not.
pub fn is_loopback(headers: &HeaderMap) -> bool {
    let authority = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let host = authority.as_ref().map_or("", |authority| authority.host().trim_matches(['[', ']']));
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

pub(crate) async fn check(State(service): Shared, request: Request, next: Next) -> Result<Response> {
    let headers = request.headers();
    // Browsers set these two, and pages cannot unset them. `none` is an address that the user typed.
    if headers.contains_key(header::ORIGIN) || headers.get("sec-fetch-site").is_some_and(|site| site != "none") {
        return Err(Fault::new(StatusCode::FORBIDDEN, "web pages cannot call this server"));
    }
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    // Digests compare in constant time.
    let given = given
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, key)| blake3::hash(key.trim().as_bytes()));
    if service.key.is_none() && !is_loopback(headers) {
        Err(Fault::new(StatusCode::FORBIDDEN, "without a key, this server answers only as 127.0.0.1 or localhost"))
    } else if service.key.is_some() && given != service.key && request.uri().path() != "/health" {
        Err(Fault::new(StatusCode::UNAUTHORIZED, "the key is missing or wrong").with_code("invalid_api_key"))
    } else {
        Ok(next.run(request).await)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_names_count_as_this_machine() {
        let check = |host: &str| is_loopback(&HeaderMap::from_iter([(header::HOST, host.parse().unwrap())]));
        assert_eq!(["127.0.0.1:8000", "LocalHost", "[::1]:80"].map(check), [true; 3]);
        assert_eq!(["localhost.example", "127.0.0.1.example:80", "192.0.2.1", ""].map(check), [false; 4]);
        assert!(!is_loopback(&HeaderMap::new()));
    }
}
