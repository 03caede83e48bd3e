//! What kind of place a URL or an address is.

use std::net::IpAddr;
use std::sync::LazyLock;

use ipnet::IpNet;
use url::{Host, Url};

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// HTTPS, or HTTP that never leaves the machine.
pub fn is_secure(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url))
}

/// Whether the address belongs to the open internet.
pub fn is_public(address: IpAddr) -> bool {
    // All of IPv6 outside 2000::/3 is special, and so are the ranges that embed an IPv4 address.
    static SPECIAL: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
        let ranges = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12
            192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24
            203.0.113.0/24 224.0.0.0/3 ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16";
        ranges
            .split_whitespace()
            .map(|range| range.parse().expect("the ranges are valid"))
            .collect()
    });
    !SPECIAL
        .iter()
        .any(|range| range.contains(&address.to_canonical()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_on_the_open_internet_are_public() {
        let public = |address: &str| is_public(address.parse().unwrap());
        assert!(
            ["93.184.215.14", "2606:4700::1", "::ffff:93.184.215.14"]
                .into_iter()
                .all(public)
        );
        let special = [
            "127.0.0.1",
            "10.1.2.3",
            "169.254.1.1",
            "100.64.0.1",
            "0.0.0.0",
            "::1",
            "fd00::1",
            "fe80::1",
            "::ffff:10.0.0.1",
            "64:ff9b::a00:1",
        ];
        assert!(!special.into_iter().any(public));
    }
}
