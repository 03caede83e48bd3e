mod client;
pub mod connector;
pub mod embedder;
pub mod generator;
mod home;

use std::time::{Duration, Instant};

pub use client::{Http, Mcp, Stdio};
pub use home::{ADMIN_KEY, Home, Process, READ_ONLY_KEY, Server, Sql};
use serde_json::Value;

/// Waits for something that happens in the background.
pub async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !holds().await {
        assert!(Instant::now() < deadline, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

pub fn text(value: &Value) -> String {
    value
        .as_str()
        .unwrap_or_else(|| panic!("not text: {value}"))
        .to_owned()
}

/// One field of each item of an array.
pub fn column(items: &Value, field: &str) -> Vec<String> {
    items
        .as_array()
        .unwrap()
        .iter()
        .map(|item| text(&item[field]))
        .collect()
}

pub fn keys(object: &Value) -> String {
    object
        .as_object()
        .unwrap()
        .keys()
        .cloned()
        .collect::<Vec<_>>()
        .join(" ")
}

#[track_caller]
pub fn assert_has(said: impl AsRef<str>, part: &str) {
    assert!(
        said.as_ref().contains(part),
        "{part:?} is not in {:?}",
        said.as_ref()
    );
}

#[track_caller]
pub fn assert_lacks(said: impl AsRef<str>, part: &str) {
    assert!(
        !said.as_ref().contains(part),
        "{part:?} is in {:?}",
        said.as_ref()
    );
}
