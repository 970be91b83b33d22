//! The web console: the same decisions as `kubectl approve`, by the same user, in a browser.

mod board;
mod entry;
mod views;

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::{Path, Query, State};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Extension, Form, Router, middleware};
use board::Board;
use entry::{Entry, Session};
use futures_util::{StreamExt, stream};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde::Deserialize;
use tokio::sync::OnceCell;
use toolgate_control::{admin, audit, process};
use toolgate_crds::Decision;
use toolgate_engine::approval::lifecycle::Answer;
use views::{Filter, View};

use crate::approve::Desk;

const STYLE: &str = include_str!("pages/console.css");
const SCRIPT: &str = include_str!("pages/console.js");
/// What the resource allows.
const LONGEST_NOTE: usize = 2000;

#[derive(Clone)]
pub struct Console(Arc<Shared>);

struct Shared {
    entry: Entry,
    /// A standalone gateway's data folder.
    data: Option<PathBuf>,
    /// Made on the first visit, so that a gateway whose console nobody opens pays nothing for it.
    board: OnceCell<Arc<Board>>,
}

#[derive(Deserialize)]
struct Submitted {
    csrf: String,
    uid: String,
    decision: Decision,
    #[serde(default)]
    note: String,
    #[serde(default)]
    grant: String,
}

type Named = Path<(String, String, String)>;

impl Console {
    pub fn standalone(data: &FilePath) -> Self {
        Self(Arc::new(Shared { entry: Entry::default(), data: Some(data.into()), board: OnceCell::new() }))
    }

    /// Serves a cluster's requests until Ctrl-C.
    pub async fn serve(desk: Desk, port: u16) -> Result<()> {
        // A watch retries for ever, so a missing permission is found out here.
        desk.waiting().await?;
        let console = Self(Arc::new(Shared {
            entry: Entry::default(),
            data: None,
            board: Board::follow(desk).await?.into(),
        }));
        let listener = admin::bind((Ipv4Addr::LOCALHOST, port).into(), "--port").await?;
        console.open(listener.local_addr()?);
        tokio::select! {
            served = axum::serve(listener, console.router()).into_future() => Ok(served?),
            terminated = process::termination() => Ok(terminated?),
        }
    }

    /// Prints the first link.
    pub fn open(&self, address: SocketAddr) {
        self.0.entry.open(address);
    }

    pub fn router(&self) -> Router {
        let inside = Router::new()
            .route("/console/{id}/", get(async |view: View| view.queue()))
            .route("/console/{id}/decided", get(async |view: View| view.decided()))
            .route(
                "/console/{id}/activity",
                get(async |view: View, Query(filter): Query<Filter>| view.activity(filter).await),
            )
            .route("/console/{id}/requests/{namespace}/{name}", get(review).post(decide))
            .route("/console/{id}/events", get(events))
            .route_layer(middleware::from_fn_with_state(self.clone(), entry::admit));
        Router::new()
            .route("/", get(async || entry::no_session()))
            .route("/console/enter/{token}", get(entry::enter))
            .route(
                "/console/{id}/console.css",
                get(async || ([(CONTENT_TYPE, "text/css; charset=utf-8")], STYLE)),
            )
            .route(
                "/console/{id}/console.js",
                get(async || ([(CONTENT_TYPE, "text/javascript; charset=utf-8")], SCRIPT)),
            )
            .merge(inside)
            .route_layer(middleware::from_fn(entry::guard))
            .with_state(self.clone())
    }

    async fn board(&self) -> Result<Arc<Board>> {
        let follow = async || {
            Board::follow(Desk::standalone(self.0.data.as_deref().unwrap_or(FilePath::new("")))?).await
        };
        self.0.board.get_or_try_init(follow).await.cloned()
    }
}

async fn review(view: View, Path((_, namespace, name)): Named) -> Response {
    view.review(&(namespace, name), None)
}

async fn decide(
    view: View,
    Extension(session): Extension<Session>,
    Path((_, namespace, name)): Named,
    Form(form): Form<Submitted>,
) -> Response {
    if !session.sent(&form.csrf) {
        return views::refusal(
            StatusCode::FORBIDDEN,
            "This form is not the console's",
            "Nothing was decided. Open the request again.",
        );
    }
    let (key, note) = ((namespace, name), form.note.trim().replace("\r\n", "\n"));
    let answer = Answer {
        decision: form.decision,
        decided_by: view.board.user.clone(),
        note: Some(note.clone()).filter(|note| !note.is_empty()),
        grant_for: Some(form.grant).filter(|grant| !grant.is_empty() && form.decision == Decision::Approved),
    };
    let decided =
        match view.board.get(&key).filter(|request| request.metadata.uid.as_ref() == Some(&form.uid)) {
            _ if note.chars().count() > LONGEST_NOTE => {
                Err(anyhow::anyhow!("the note is longer than {LONGEST_NOTE} characters"))
            }
            Some(request) => view.board.decide(&request, &answer).await,
            None => Err(anyhow::anyhow!("the request that you reviewed was deleted")),
        };
    match decided {
        Ok(()) => Redirect::to(&view.href(&key)).into_response(),
        Err(error) => {
            (StatusCode::CONFLICT, view.review(&key, Some((format!("{error:#}"), note)))).into_response()
        }
    }
}

async fn events(State(console): State<Console>, view: View) -> impl IntoResponse {
    let requests = stream::unfold(view.board.changes(), async |mut changes| {
        changes.changed().await.ok()?;
        // A burst of changes, such as the steps that make one request, shares an event.
        tokio::time::sleep(Duration::from_millis(20)).await;
        changes.mark_unchanged();
        Some(("requests", changes))
    });
    let log = console.0.data.as_ref().map(|data| data.join(audit::FOLDER));
    let activity = stream::unfold(log.map(|log| (audit::size(&log), log)), async |seen| {
        let (before, log) = seen?;
        while audit::size(&log) == before {
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
        Some(("activity", Some((audit::size(&log), log))))
    });
    let named = stream::select(requests, activity).map(|name| Event::default().event(name).data("changed"));
    let events = stream::iter([Event::default().comment("connected")]).chain(named);
    Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default())
}
