//! `branchwise watch`: a run's report, served on loopback and kept up to date.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use branchwise_experiment::{DEFAULT_PAGE_BYTES, Page, Run};
use branchwise_input::at;
use branchwise_task::Result;
use serde_json::Value;
use tokio::net::TcpListener;

use crate::{Verdict, output};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A run folder, finished or not
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    port: u16,
}

pub(crate) async fn watch(Arguments { folder, port }: Arguments) -> Result<Verdict> {
    Run::load(&folder)?;
    let listening = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.and_then(|it| Ok((it.local_addr()?, it)));
    let (address, listener) = listening.map_err(at(format!("cannot listen on port {port}")))?;
    output::print(format!("http://{address}/"))?;
    output::note("Ctrl-C ends the watching, and leaves the run alone.");
    let routes = Router::new()
        .route("/", get(page))
        .route("/data", get(data))
        .route("/version", get(async |State(folder): State<PathBuf>| Run::version(&folder)))
        .layer(from_fn(only_for_loopback))
        .with_state(folder);
    axum::serve(listener, routes).await.map_err(at("the server has stopped"))?;
    Ok(Verdict::Yes)
}

async fn page(State(folder): State<PathBuf>) -> Response {
    respond(&folder, |data| Html(branchwise_report::page(&data))).await
}

async fn data(State(folder): State<PathBuf>) -> Response {
    respond(&folder, |data| ([(header::CONTENT_TYPE, "application/json")], data.to_string())).await
}

async fn respond<R: IntoResponse>(folder: &Path, show: impl Fn(Value) -> R) -> Response {
    let read = || {
        let version = Run::version(folder);
        let mut page = Page::new(DEFAULT_PAGE_BYTES);
        page.add_path(folder).map(|()| page.live_data(&version))
    };
    match tokio::task::block_in_place(read) {
        Ok(data) => ([(header::CACHE_CONTROL, "no-store")], show(data)).into_response(),
        // A resumed run may be rewriting its files, so the browser is told to ask again.
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, [(header::REFRESH, "1")], error.to_string()).into_response(),
    }
}

/// A web page could read the run by pointing a name of its own at loopback. That name would be in `Host`.
async fn only_for_loopback(request: Request, next: Next) -> Response {
    match branchwise_serve::is_loopback(request.headers()) {
        true => next.run(request).await,
        false => (StatusCode::FORBIDDEN, "open this page as 127.0.0.1 or localhost").into_response(),
    }
}
