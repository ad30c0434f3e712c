//! The way to a Factory: the CA that signs its certificate, and the proxy in between.

use std::path::Path;

use hyper_util::client::proxy::matcher::Matcher;
use milner_core::{Error, Image, Result, files};
use reqwest::{Certificate, Client};

/// The certificates of `image.ca`.
pub fn extra_roots(image: &Image) -> Result<Vec<Certificate>> {
    image.ca.as_deref().map_or(Ok(Vec::new()), read_roots)
}

fn read_roots(path: &Path) -> Result<Vec<Certificate>> {
    let bad = |problem: &dyn std::fmt::Display| {
        let hint = "point image.ca at the CA's certificate in PEM form, which starts with -----BEGIN CERTIFICATE-----";
        Error::input("bad-config", format!("cannot use {} as image.ca: {problem}", path.display()), hint)
    };
    let text = files::read_text(path).map_err(|cause| bad(&cause))?;
    // Only building a client looks inside a certificate.
    let usable = |roots: &Vec<Certificate>| Client::builder().tls_certs_only(roots.clone()).build().is_ok();
    match Certificate::from_pem_bundle(text.as_bytes()).ok().filter(usable) {
        Some(roots) if roots.is_empty() => Err(bad(&"it holds no certificate")),
        Some(roots) => Ok(roots),
        None => Err(bad(&"a certificate in it is damaged")),
    }
}

/// The host and port of the proxy that the environment names for this URL, without its password.
pub fn proxy_for(url: &str) -> Option<String> {
    let proxy = Matcher::from_env().intercept(&url.parse().ok()?)?;
    proxy.uri().authority().and_then(|place| place.as_str().rsplit('@').next()).map(str::to_owned)
}

/// What to look at when a connection fails with this `cause`.
pub fn advice(image: &Image, cause: &str) -> String {
    let untrusted = cause.contains("UnknownIssuer") || cause.contains("BadSignature");
    match &image.ca {
        _ if cause.contains("CaUsedAsEndEntity") => {
            "the Factory presents a CA's certificate as its own; give it one that this CA signs, and set image.ca"
                .into()
        }
        Some(ca) if untrusted => {
            format!("{} did not sign its certificate; point image.ca at the CA that did", ca.display())
        }
        None if untrusted => "if the Factory or a proxy has its own CA, set image.ca to that CA's PEM file".into(),
        _ if cause.contains("certificate") => {
            "check the name in image.factory, its certificate and this host's clock".into()
        }
        _ if proxy_for(&image.factory).is_some() => {
            "check the proxy and HTTPS_PROXY (HTTP_PROXY for http), or add the Factory's host to NO_PROXY".into()
        }
        _ => "check the network and image.factory".into(),
    }
}
