//! Fetches a document from a URL that a stranger chose.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use url::Url;

use crate::net;

pub struct Bounds {
    pub bytes: usize,
    pub time: Duration,
    /// The operator vouches for this URL's origin, so it may be private or plain HTTP.
    pub trusted: bool,
}

/// Connects only to the public addresses that it checked, and follows no redirect.
pub async fn document(url: &Url, bounds: &Bounds) -> anyhow::Result<Vec<u8>> {
    tokio::time::timeout(bounds.time, read(url, bounds))
        .await
        .context("it did not answer in time")?
}

async fn read(url: &Url, bounds: &Bounds) -> anyhow::Result<Vec<u8>> {
    ensure!(
        bounds.trusted || url.scheme() == "https",
        "it is not an HTTPS address"
    );
    let (host, port) = url
        .host_str()
        .zip(url.port_or_known_default())
        .context("it has no host")?;
    let found = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await;
    let addresses: Vec<SocketAddr> = found.map(Iterator::collect).unwrap_or_default();
    // One answer for both, so that a stranger cannot learn which private names exist.
    let is_public = !addresses.is_empty() && addresses.iter().all(|it| net::is_public(it.ip()));
    ensure!(
        is_public || bounds.trusted,
        "its host is not on the public internet"
    );
    let client = reqwest::Client::builder()
        .user_agent(super::service::USER_AGENT)
        .resolve_to_addrs(host, &addresses)
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy();
    let mut response = client
        .build()?
        .get(url.clone())
        .send()
        .await
        .ok()
        .context("it could not be reached")?;
    ensure!(
        response.status() == 200,
        "it answered {}",
        response.status().as_u16()
    );
    let mut body = Vec::new();
    while let Some(chunk) = response
        .chunk()
        .await
        .ok()
        .context("its answer broke off")?
    {
        body.extend_from_slice(&chunk);
        ensure!(
            body.len() <= bounds.bytes,
            "it is larger than {} bytes",
            bounds.bytes
        );
    }
    Ok(body)
}
