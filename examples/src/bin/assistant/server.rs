//! Serves the chat page. Its engine is a client: it sends events and reads, and runs no effect.

use std::net::{IpAddr, SocketAddr};

use axum::extract::{Path, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use serde_json::Value;
use staterail::{Engine, Error, any_visit};
use tokio::net::TcpListener;

use crate::view::{ChatView, load_view, open_chat};

const CONTENT_SECURITY_POLICY: &str = "default-src 'self'; img-src data:; frame-ancestors 'none'";

type ApiResult<T> = Result<T, (StatusCode, String)>;

pub async fn serve_page(engine: Engine, address: SocketAddr) -> anyhow::Result<()> {
    anyhow::ensure!(
        address.ip().is_loopback(),
        "the page has no sign-in, so --listen takes only a loopback address, got {address}"
    );
    let router = Router::new()
        .route(
            "/",
            serve_asset("text/html; charset=utf-8", include_str!("page/index.html")),
        )
        .route(
            "/chat.css",
            serve_asset("text/css", include_str!("page/chat.css")),
        )
        .route(
            "/chat.js",
            serve_asset("text/javascript", include_str!("page/chat.js")),
        )
        .route("/chats/{id}", get(get_chat).put(put_chat))
        .route("/chats/{id}/stream", get(get_stream))
        .route("/chats/{id}/events/{name}", post(post_event))
        .layer(from_fn(require_loopback_host))
        .with_state(engine);
    let listener = TcpListener::bind(address).await?;
    println!("http://{}/", listener.local_addr()?);
    eprintln!("To get answers, run `assistant worker` on the same store.");
    Ok(axum::serve(listener, router).await?)
}

fn serve_asset(content_type: &'static str, body: &'static str) -> MethodRouter<Engine> {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
    ];
    get((headers, body))
}

/// Refuses a site whose DNS name resolves to this machine. Other sites cannot send JSON or a `PUT`.
async fn require_loopback_host(request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST);
    let authority = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let name = authority.as_ref().map_or("", Authority::host);
    let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
    if name == "localhost" || address.is_ok_and(|address| address.is_loopback()) {
        return next.run(request).await;
    }
    (StatusCode::FORBIDDEN, "`Host` must be a loopback address").into_response()
}

async fn put_chat(engine: State<Engine>, Path(run_id): Path<String>) -> ApiResult<()> {
    open_chat(&engine, &run_id).await.map_err(convert_error)
}

async fn get_chat(engine: State<Engine>, Path(run_id): Path<String>) -> ApiResult<Json<ChatView>> {
    load_view(&engine, &run_id)
        .await
        .map(Json)
        .map_err(convert_error)
}

async fn get_stream(
    engine: State<Engine>,
    Path(run_id): Path<String>,
    headers: HeaderMap,
) -> Response {
    engine.read_stream(&run_id, None).into_sse(&headers).await
}

async fn post_event(
    engine: State<Engine>,
    Path((run_id, name)): Path<(String, String)>,
    Json(fields): Json<Value>,
) -> ApiResult<()> {
    let answer = engine.send_json(any_visit(run_id), name, fields).await;
    answer.map(drop).map_err(convert_error)
}

fn convert_error(error: Error) -> (StatusCode, String) {
    let status = StatusCode::from_u16(error.http_status());
    (
        status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
        error.to_string(),
    )
}
