//! What all pages share: who is looking, how a page or a problem is sent, and how values are worded.

use std::fmt::Display;
use std::sync::Arc;

use askama::Template;
use axum::extract::FromRequestParts;
use axum::response::{Html, IntoResponse, Redirect, Response};
use chrono::{DateTime, Utc};
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, RETRY_AFTER};
use serde::Serialize;

use super::Console;
use crate::app::App;
use crate::auth::{Denied, Grants};
use crate::text::size::prefix;
use crate::{memory, research};

pub type Answer = Result<Response, Problem>;

#[derive(Clone)]
pub struct Visit {
    pub(super) console: Arc<Console>,
    pub grants: Grants,
    pub form_token: String,
}

impl<S: Sync> FromRequestParts<S> for Visit {
    type Rejection = StatusCode;

    async fn from_request_parts(
        parts: &mut hyper::http::request::Parts,
        _: &S,
    ) -> Result<Self, StatusCode> {
        parts.extensions.remove().ok_or(StatusCode::UNAUTHORIZED)
    }
}

impl Visit {
    pub fn app(&self) -> Result<&App, Problem> {
        self.console.app()
    }

    pub fn memory(&self) -> Result<&Arc<memory::Memory>, Problem> {
        Ok(&self.app()?.memory)
    }

    pub fn research(&self) -> Result<&research::Research, Problem> {
        Ok(&self.app()?.research)
    }

    pub fn has_session(&self) -> bool {
        self.console.keys.is_some()
    }

    /// The names and addresses of the sections that these grants open.
    pub fn sections(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let (grants, console) = (&self.grants, &self.console);
        let all = [
            ("Memory", super::HOME, true),
            ("Review", "/console/review", true),
            (
                "Research",
                "/console/research",
                grants.may_research && console.config.research.enabled,
            ),
            (
                "Changes",
                "/console/changes",
                grants.may_change && console.changes.has_project(),
            ),
            ("System", "/console/system", grants.namespaces.is_all()),
        ];
        all.into_iter()
            .filter_map(|(name, path, is_open)| is_open.then_some((name, path)))
    }
}

pub fn render(page: impl Template) -> Answer {
    let html = page
        .render()
        .map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(Html(html).into_response())
}

pub fn render_as(status: StatusCode, page: impl Template) -> Answer {
    Ok((status, render(page)?).into_response())
}

pub fn go_to(path: impl AsRef<str>) -> Answer {
    Ok(Redirect::to(path.as_ref()).into_response())
}

pub struct Problem {
    pub status: StatusCode,
    pub message: String,
}

#[derive(Template)]
#[template(path = "console/problem.html")]
struct ProblemPage<'a> {
    visit: Option<&'a Visit>,
    title: &'a str,
    message: &'a str,
}

impl Problem {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self {
            status,
            message: message.to_string(),
        }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    /// Turns a failure in plain text, ours or an extractor's, into a page.
    pub async fn dress(response: Response, visit: Option<&Visit>) -> Response {
        let is_plain = response
            .headers()
            .get(CONTENT_TYPE)
            .is_some_and(|it| it.as_bytes().starts_with(b"text/plain"));
        let status = response.status();
        if !is_plain || status.is_success() {
            return response;
        }
        let said = axum::body::to_bytes(response.into_body(), usize::MAX)
            .await
            .unwrap_or_default();
        let title = match status {
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::BAD_REQUEST => "This address is not valid",
            StatusCode::FORBIDDEN => "Not allowed",
            _ if status.is_server_error() => "Not available",
            _ => "That did not work",
        };
        let retry = (status == StatusCode::SERVICE_UNAVAILABLE).then_some([(RETRY_AFTER, "1")]);
        let message = String::from_utf8_lossy(&said);
        (
            retry,
            render_as(
                status,
                ProblemPage {
                    visit,
                    title,
                    message: prefix(&message, 2000),
                },
            ),
        )
            .into_response()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, self.message).into_response()
    }
}

impl From<Denied> for Problem {
    fn from(denied: Denied) -> Self {
        Self::new(StatusCode::FORBIDDEN, denied)
    }
}

impl From<memory::Error> for Problem {
    fn from(error: memory::Error) -> Self {
        match error {
            memory::Error::Denied(denied) => denied.into(),
            memory::Error::NotFound(_) => Self::new(StatusCode::NOT_FOUND, error),
            memory::Error::Invalid(_) => Self::invalid(error),
            memory::Error::Unavailable(_) => Self::unavailable(error),
        }
    }
}

impl From<sqlx::Error> for Problem {
    fn from(error: sqlx::Error) -> Self {
        memory::Error::from(error).into()
    }
}

impl From<research::Error> for Problem {
    fn from(error: research::Error) -> Self {
        match error {
            research::Error::Denied(denied) => denied.into(),
            research::Error::Database(error) => error.into(),
            research::Error::NotFound(_) => Self::new(StatusCode::NOT_FOUND, error),
            research::Error::Invalid(_) | research::Error::Missing(_) => Self::invalid(error),
        }
    }
}

impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Self {
        error
            .downcast::<Denied>()
            .map_or_else(|error| Self::invalid(format!("{error:#}")), Self::from)
    }
}

/// None for a field that was left empty.
pub fn filled(text: &str) -> Option<&str> {
    Some(crate::text::normalize::trim(text)).filter(|it| !it.is_empty())
}

/// Names the field whose value was refused.
pub fn field<T>(name: &str, checked: Result<T, String>) -> Result<T, Problem> {
    checked.map_err(|fault| Problem::invalid(format!("{name} {fault}")))
}

pub fn day(time: &DateTime<Utc>) -> impl Display + use<> {
    time.format("%-d %b %Y")
}

pub fn minute(time: &DateTime<Utc>) -> impl Display + use<> {
    time.format("%-d %b %Y, %H:%M UTC")
}

/// The start of a text, with an ellipsis if there is more.
pub fn clipped(text: &str, most: usize) -> String {
    match prefix(text, most) {
        start if start.len() < text.len() => format!("{}…", start.trim_end()),
        whole => whole.to_owned(),
    }
}

/// An enum's name in the interface, as words.
pub fn words(value: impl Serialize) -> String {
    crate::change::faults::spelled(value).replace(['_', '-'], " ")
}

/// With commas between thousands.
pub fn figure(number: impl Display) -> String {
    let digits = number.to_string();
    let groups = digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// `url` if a browser may follow it.
pub fn web_link(url: &str) -> Option<&str> {
    url::Url::parse(url)
        .is_ok_and(|it| matches!(it.scheme(), "http" | "https"))
        .then_some(url)
}
