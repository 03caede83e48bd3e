//! Fetches from URLs that a stranger chose. It connects only to addresses that it has checked.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use url::{Host, Url};

use crate::net;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Unfetched {
    /// Also for a name that does not exist, so that a stranger cannot learn which private ones do.
    #[error("its host is not on the public internet")]
    Blocked,
    #[error("it did not answer in time")]
    TimedOut,
    #[error("it answered {0}{cause}", cause = if *.0 == 429 { ", so it was throttled" } else { "" })]
    Status(u16),
    #[error("it is larger than {0} bytes")]
    TooLarge(usize),
    #[error("it could not be reached")]
    Unreachable,
    #[error("{0}")]
    Unreadable(String),
}

pub struct Fetched {
    pub content_type: String,
    pub bytes: Vec<u8>,
}

/// Whether `host` may be reached at `addresses`: all are public, or the operator has listed it.
fn may_reach(host: &str, addresses: &[IpAddr], listed: &[String]) -> bool {
    let bare = |host: &str| {
        host.trim_matches(['[', ']'])
            .trim_end_matches('.')
            .to_ascii_lowercase()
    };
    listed.iter().any(|it| bare(it) == bare(host))
        || (!addresses.is_empty() && addresses.iter().all(|it| net::is_public(*it)))
}

#[derive(Clone)]
struct Gate(Arc<[String]>);

impl Gate {
    /// An address in a URL never passes through the resolver, so it is checked here.
    fn admits(&self, url: &Url) -> bool {
        let address = match url
            .host()
            .filter(|_| matches!(url.scheme(), "http" | "https"))
        {
            Some(Host::Domain(_)) => return true,
            Some(Host::Ipv4(address)) => IpAddr::from(address),
            Some(Host::Ipv6(address)) => address.into(),
            None => return false,
        };
        may_reach(&address.to_string(), &[address], &self.0)
    }
}

impl Resolve for Gate {
    fn resolve(&self, name: Name) -> Resolving {
        let listed = Arc::clone(&self.0);
        Box::pin(async move {
            let found: Vec<SocketAddr> = tokio::net::lookup_host((name.as_str(), 0))
                .await
                .map(Iterator::collect)
                .unwrap_or_default();
            if !may_reach(
                name.as_str(),
                &found.iter().map(SocketAddr::ip).collect::<Vec<_>>(),
                &listed,
            ) {
                return Err(Unfetched::Blocked.into());
            }
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

pub struct Fetcher {
    client: reqwest::Client,
    gate: Gate,
}

impl Fetcher {
    /// `listed` hosts may be private.
    pub fn new(listed: Vec<String>, most_redirects: usize) -> Result<Self, Unfetched> {
        let gate = Gate(listed.into());
        let redirect_gate = gate.clone();
        let redirects = Policy::custom(move |attempt| match redirect_gate.admits(attempt.url()) {
            _ if attempt.previous().len() > most_redirects => attempt.stop(),
            true => attempt.follow(),
            false => attempt.error(Unfetched::Blocked),
        });
        // A proxy would resolve names itself, past the check.
        let client = reqwest::Client::builder()
            .user_agent(super::service::USER_AGENT)
            .dns_resolver(gate.clone())
            .redirect(redirects)
            .no_proxy();
        Ok(Self {
            client: client.build().map_err(|_| Unfetched::Unreachable)?,
            gate,
        })
    }

    /// Whether its spelling alone shows that a URL is not on the public internet.
    pub fn looks_private(&self, url: &Url) -> bool {
        let host = url.host_str().unwrap_or_default().trim_end_matches('.');
        let is_local_name = url.domain().is_some()
            && (!host.contains('.')
                || [".localhost", ".local", ".internal"]
                    .iter()
                    .any(|it| host.ends_with(it)));
        is_local_name || !Gate(Arc::default()).admits(url) || may_reach(host, &[], &self.gate.0)
    }

    pub async fn get(
        &self,
        url: &Url,
        most_bytes: usize,
        time: Duration,
    ) -> Result<Fetched, Unfetched> {
        if !self.gate.admits(url) {
            return Err(Unfetched::Blocked);
        }
        let mut response = self
            .client
            .get(url.clone())
            .timeout(time)
            .send()
            .await
            .map_err(cause_of)?;
        if response.status() != 200 {
            return Err(Unfetched::Status(response.status().as_u16()));
        }
        let content_type = response
            .headers()
            .get("content-type")
            .and_then(|it| it.to_str().ok());
        let mut fetched = Fetched {
            content_type: content_type.unwrap_or_default().to_ascii_lowercase(),
            bytes: Vec::new(),
        };
        while let Some(chunk) = response.chunk().await.map_err(cause_of)? {
            fetched.bytes.extend_from_slice(&chunk);
            if fetched.bytes.len() > most_bytes {
                return Err(Unfetched::TooLarge(most_bytes));
            }
        }
        Ok(fetched)
    }
}

fn cause_of(error: reqwest::Error) -> Unfetched {
    let mut causes =
        std::iter::successors(std::error::Error::source(&error), |cause| cause.source());
    let ours = causes
        .find_map(|cause| cause.downcast_ref::<Unfetched>())
        .cloned();
    ours.unwrap_or(if error.is_timeout() {
        Unfetched::TimedOut
    } else {
        Unfetched::Unreachable
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_reached_only_if_every_address_is_public_or_it_is_listed() {
        let (public, private) = (
            "93.184.215.14".parse().unwrap(),
            "10.0.0.5".parse().unwrap(),
        );
        let listed = ["Wiki.corp".to_owned()];
        assert!(may_reach("example.com", &[public], &[]));
        assert!(!may_reach("example.com", &[public, private], &listed));
        assert!(!may_reach("example.com", &[], &listed));
        assert!(may_reach("wiki.corp.", &[private], &listed));
        assert!(!may_reach("evil.wiki.corp", &[private], &listed));
    }

    #[test]
    fn an_address_in_a_url_is_checked_however_it_is_spelled() {
        let gate = Gate(Arc::default());
        for url in [
            "http://2130706433/",
            "http://0x7f.1/",
            "http://[::ffff:10.0.0.1]/",
            "http://169.254.1.1/",
            "file:///etc/hosts",
        ] {
            assert!(!gate.admits(&url.parse().unwrap()), "{url}");
        }
    }
}
