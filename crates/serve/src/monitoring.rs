//! Counting responses, and showing the figures to Prometheus.

use crate::{Fault, Result, Shared};
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use std::time::Instant;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) async fn count(State(service): Shared, request: Request, next: Next) -> Response {
    let start = Instant::now();
    let is_work = request.method() == "POST";
    let response = next.run(request).await;
    if is_work {
        service.metrics.responses.get_or_create(&[("status", response.status().as_u16())]).inc();
        service.metrics.seconds.observe(start.elapsed().as_secs_f64());
    }
    response
}

pub(crate) async fn show(State(service): Shared) -> Result<Response> {
    let mut registry = Registry::with_prefix("branchwise");
    let stats = service.offer.model.stats();
    registry.register("responses", "Responses to POST requests", service.metrics.responses.clone());
    registry.register(
        "response_seconds",
        "Time until one was whole, or its stream began",
        service.metrics.seconds.clone(),
    );
    registry.register("busy_seconds", "Time that the engine has worked", ConstCounter::new(stats.busy_seconds));
    for (name, help, count) in [
        ("tokens_requested", "Tokens in all sequences that were answered", stats.tokens_requested),
        ("tokens_computed", "Tokens that went through the model", stats.tokens_computed),
        ("tokens_generated", "Tokens in completions", stats.tokens_generated),
        ("tokens_evicted", "Tokens dropped from the cache", stats.tokens_evicted),
        ("steps", "Forward passes", stats.steps),
        ("preemptions", "Times that a sequence yielded its cache space", stats.preemptions),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }
    for (name, help, level) in [
        ("sequences_in_flight", "Sequences in the engine", stats.in_flight as i64),
        ("queue_taken", "Places in the queue that requests hold", service.queue.taken() as i64),
        ("queue_length", "All places in the queue", service.limits.queue as i64),
    ] {
        registry.register(name, help, ConstGauge::new(level));
    }
    let mut text = String::new();
    encode(&mut text, &registry).map_err(|error| Fault::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text).into_response())
}
