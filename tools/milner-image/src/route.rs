//! The way to a Factory: the CA that signs its certificate, and the proxy in between.

use hyper_util::client::proxy::matcher::Matcher;
use milner_model::{Code, Error, Image, Result};
use reqwest::{Certificate, Client};

/// The certificates of `image.ca`.
pub fn extra_roots(image: &Image) -> Result<Vec<Certificate>> {
    let Some(path) = &image.ca else {
        return Ok(Vec::new());
    };
    let problem = match milner_files::read_text(path) {
        Ok(text) => match certificates_in(&text) {
            Ok(roots) if roots.is_empty() => "it holds no certificate".into(),
            Ok(roots) => return Ok(roots),
            Err(_) => "a certificate in it is damaged".into(),
        },
        Err(cause) => cause.to_string(),
    };
    Err(Error::input(
        Code::BadConfig,
        format!("cannot use {} as image.ca: {problem}", path.display()),
        "point image.ca at the CA's certificate in PEM form, which starts with -----BEGIN CERTIFICATE-----",
    ))
}

fn certificates_in(pem: &str) -> reqwest::Result<Vec<Certificate>> {
    let roots = Certificate::from_pem_bundle(pem.as_bytes())?;
    // Only building a client looks inside a certificate.
    Client::builder().tls_certs_only(roots.clone()).build()?;
    Ok(roots)
}

/// The host and port of the proxy that the environment names for this URL, without its password.
fn proxy_for(url: &str) -> Option<String> {
    let proxy = Matcher::from_env().intercept(&url.parse().ok()?)?;
    let authority = proxy.uri().authority()?.as_str();
    authority.rsplit('@').next().map(str::to_owned)
}

/// A server's URL, with the host that it redirected to and the proxy on the way there.
pub fn describe(url: &str, redirect: Option<&str>) -> String {
    let mut way = url.to_owned();
    if let Some(host) = redirect {
        way += &format!(" (which redirects to {host})");
    }
    if let Some(proxy) = proxy_for(redirect.unwrap_or(url)) {
        way += &format!(" through the proxy {proxy}");
    }
    way
}

/// What to look at when a connection fails with this `cause`.
pub fn advice(image: &Image, redirect: Option<&str>, cause: &str) -> String {
    if cause.contains("CaUsedAsEndEntity") {
        return "the Factory presents a CA's certificate as its own; give it one that this CA signs, and set image.ca".into();
    }
    if cause.contains("UnknownIssuer") || cause.contains("BadSignature") {
        return match &image.ca {
            Some(ca) => format!(
                "{} did not sign its certificate; point image.ca at the CA that did",
                ca.display()
            ),
            None => "if the Factory or a proxy has its own CA, set image.ca to that CA's PEM file"
                .into(),
        };
    }
    let host = redirect.unwrap_or(&image.factory);
    if cause.contains("certificate") {
        format!("check the certificate of {host}, and this host's clock")
    } else if proxy_for(host).is_some() {
        "check the proxy and HTTPS_PROXY (HTTP_PROXY for http), or add that host to NO_PROXY".into()
    } else if redirect.is_some() {
        format!("the Factory itself answers, so check that no firewall or DNS filter blocks {host}")
    } else {
        "check the network and image.factory".into()
    }
}
