//! MAC addresses and the Kubernetes endpoint.

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use macaddr::MacAddr6;
use url::Url;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mac(MacAddr6);

super::text::as_text!(Mac, "a MAC address such as \"52:54:00:10:00:04\"");

impl Mac {
    /// An address always gets the same MAC, so a stale DHCP lease can never block it.
    pub fn for_ip(ip: Ipv4Addr) -> Self {
        let [a, b, c, d] = ip.octets();
        Self(MacAddr6::new(0x52, 0x54, a, b, c, d))
    }

    /// Multicast and all-zero addresses are invalid, and libvirt keeps `fe:` for its taps.
    pub(crate) fn suits_a_guest(self) -> bool {
        self.0.is_unicast() && !self.0.is_nil() && self.0.as_bytes()[0] != 0xfe
    }
}

impl FromStr for Mac {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse()
            .map(Self)
            .map_err(|_| format!("{text:?} is not a MAC address such as \"52:54:00:10:00:04\""))
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_string().to_lowercase())
    }
}

/// The URL of the Kubernetes API. A full URL is kept to the letter, since it issues pods' tokens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    url: String,
    host: String,
}

super::text::as_text!(
    Endpoint,
    "a URL such as \"https://10.5.0.10:6443\", or only its host"
);

impl Endpoint {
    pub const PORT: u16 = 6443;

    pub fn at(ip: Ipv4Addr) -> Self {
        Self {
            url: format!("https://{ip}:{}", Self::PORT),
            host: ip.to_string(),
        }
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn ip(&self) -> Option<Ipv4Addr> {
        self.host.parse().ok()
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = match text {
            _ if text.contains("://") => text.to_owned(),
            _ if text.contains(':') => format!("https://{text}"),
            _ => format!("https://{text}:{}", Self::PORT),
        };
        let host = https_host(&url).ok_or("not an https URL such as \"https://10.5.0.10:6443\"")?;
        Ok(Self { url, host })
    }
}

/// The host of an https URL that has no user or password.
fn https_host(url: &str) -> Option<String> {
    let url = Url::parse(url).ok()?;
    if url.scheme() != "https" || !url.username().is_empty() || url.password().is_some() {
        return None;
    }
    url.host_str().map(str::to_owned)
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mac_is_derived_from_the_address() {
        assert_eq!(
            Mac::for_ip(Ipv4Addr::new(10, 5, 0, 2)).to_string(),
            "52:54:0a:05:00:02"
        );
        assert_eq!(
            "52-54-0A-05-00-02".parse(),
            Ok(Mac([0x52, 0x54, 10, 5, 0, 2].into()))
        );
        for text in [
            "",
            "52:54:0a:05:00",
            "52:54:0a:05:00:2",
            "52:54:0a:05:00:02:03",
            "52:54:0a:05:00:\u{e9}",
        ] {
            assert!(text.parse::<Mac>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_bare_host_becomes_a_url_and_a_url_is_kept() {
        for (text, url) in [
            ("10.5.0.10", "https://10.5.0.10:6443"),
            ("k8s.lan:443", "https://k8s.lan:443"),
            ("https://k8s.lan:6443/", "https://k8s.lan:6443/"),
        ] {
            assert_eq!(text.parse::<Endpoint>().unwrap().to_string(), url);
        }
        assert!("http://k8s.lan".parse::<Endpoint>().is_err());
    }
}
