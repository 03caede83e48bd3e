//! What every request passes: checks of `Host` and `Origin` against DNS rebinding.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use hyper::StatusCode;
use hyper::header::{HOST, HeaderValue, ORIGIN};
use hyper::http::uri::Authority;
use ipnet::IpNet;
use url::Url;

use super::refusal;
use crate::config::Server;

/// The address that limits are counted against.
#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

pub struct Guard {
    proxies: Vec<IpNet>,
    /// Lowercase, without brackets or ports.
    hosts: Vec<String>,
    any_host: bool,
    /// The path of the metrics, if a key guards them.
    keyed_metrics: Option<String>,
}

fn bare(host: &str) -> String {
    let without_port = host
        .parse::<Authority>()
        .map_or_else(|_| host.to_owned(), |it| it.host().to_owned());
    without_port.trim_matches(['[', ']']).to_ascii_lowercase()
}

impl Guard {
    pub fn new(server: &Server, keyed_metrics: Option<String>) -> Self {
        let public = server.public_base_url.iter().filter_map(Url::host_str);
        let bound =
            Some(server.host.as_str()).filter(|host| !matches!(*host, "0.0.0.0" | "::" | "[::]"));
        let hosts = server
            .allowed_hosts
            .iter()
            .map(String::as_str)
            .chain(public)
            .chain(bound);
        Self {
            proxies: server.trusted_proxies.clone(),
            hosts: hosts.map(bare).collect(),
            keyed_metrics,
            any_host: server.allowed_hosts.is_empty(),
        }
    }

    /// The transport's peer or, behind trusted proxies, the last address that is not one of them.
    fn peer(&self, socket: SocketAddr, request: &Request) -> Peer {
        let forwarded = request.headers().get_all("x-forwarded-for").iter().rev();
        let mut hops = forwarded.flat_map(|list| list.to_str().unwrap_or_default().rsplit(','));
        let mut address = socket.ip().to_canonical();
        while self.proxies.iter().any(|proxy| proxy.contains(&address))
            && let Some(Ok(hop)) = hops.next().map(|hop| hop.trim().parse::<IpAddr>())
        {
            address = hop.to_canonical();
        }
        // One IPv6 subscriber holds a whole /64.
        Peer(IpNet::new(address, 64).map_or(address, |network| network.network()))
    }

    fn objection(&self, request: &Request) -> Option<&'static str> {
        let header = |name| {
            request
                .headers()
                .get(name)
                .map(|value: &HeaderValue| value.to_str().unwrap_or_default())
        };
        // An orchestrator names a replica by its address, and rebinding needs a name.
        let path = request.uri().path();
        let is_probe = super::probes::PATHS.contains(&path)
            && header(HOST).is_some_and(|host| bare(host).parse::<IpAddr>().is_ok());
        let is_exempt = self.any_host || is_probe || self.keyed_metrics.as_deref() == Some(path);
        if !is_exempt && !header(HOST).is_some_and(|host| self.hosts.contains(&bare(host))) {
            return Some("This Host is not allowed; add it to ALLOWED_HOSTS");
        }
        // Even where any Host may be named, a page from elsewhere has no business here.
        let origin = Url::parse(header(ORIGIN)?).ok();
        let is_ours = origin
            .as_ref()
            .and_then(Url::host_str)
            .is_some_and(|host| self.hosts.contains(&bare(host)));
        (!is_ours).then_some("This Origin is not allowed; add its host to ALLOWED_HOSTS")
    }
}

pub async fn check(
    State(guard): State<Arc<Guard>>,
    ConnectInfo(socket): ConnectInfo<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Response {
    let peer = guard.peer(socket, &request);
    request.extensions_mut().insert(peer);
    match guard.objection(&request) {
        Some(objection) => refusal(StatusCode::FORBIDDEN, objection),
        None => next.run(request).await,
    }
}
