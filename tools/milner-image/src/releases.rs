//! `releases`: adds the stable releases of Talos and Kubernetes to the document. What cannot be reached is unknown.

use std::time::Duration;

use milner_cli::Output;
use milner_model::fault::bad_config;
use milner_model::images::{Published, Releases};
use milner_model::{Document, KubernetesVersion, Minor, Result};
use reqwest::Url;

use crate::factory::Factory;
use crate::http::Http;
use crate::route;

/// Where `stable.txt` names the newest release, and `stable-1.N.txt` the newest of 1.N. kubeadm reads the same.
const MARKERS: &str = "https://dl.k8s.io/release";
const VARIABLE: &str = "MILNER_KUBERNETES_RELEASES_URL";

pub async fn add(mut doc: Document, timeout: Duration) -> Result<Output> {
    let factory = Factory::new(&doc.spec, timeout)?;
    let http = Http::new("Kubernetes' releases", &doc.spec.image, timeout)?;
    let url = markers()?;
    let (talos, kubernetes) = tokio::join!(factory.versions(), of_kubernetes(&http, &url));
    let talos = talos.map_err(|error| error.message).map(|mut all| {
        all.retain(|version| version.0.pre.is_empty());
        all.reverse();
        all.dedup_by_key(|version| version.minor());
        all
    });
    let releases = Releases {
        talos: Published::from(talos),
        kubernetes: Published::from(kubernetes),
    };
    doc.status = doc.status.with_releases(releases).into();
    Output::json(&doc)
}

fn markers() -> Result<String> {
    let given = std::env::var(VARIABLE).ok().filter(|url| !url.is_empty());
    match Url::parse(given.as_deref().unwrap_or(MARKERS)) {
        Ok(url) if milner_model::validate::is_plain_http(url.clone()) => {
            Ok(url.as_str().trim_end_matches('/').to_owned())
        }
        _ => Err(bad_config(
            format!("{VARIABLE} is not a plain http or https URL"),
            format!("write it like {MARKERS}, without a user or password"),
        )),
    }
}

/// The newest first, down to the oldest that milner's oldest Talos runs.
async fn of_kubernetes(http: &Http, url: &str) -> Result<Vec<KubernetesVersion>, String> {
    let newest = marker(http, &format!("{url}/stable.txt")).await?;
    let minors = *Minor::OLDEST.kubernetes_range().start()..newest.0.minor;
    let mut all = vec![newest];
    for minor in minors.rev() {
        all.push(marker(http, &format!("{url}/stable-1.{minor}.txt")).await?);
    }
    Ok(all)
}

async fn marker(http: &Http, url: &str) -> Result<KubernetesVersion, String> {
    let why = match http.get(url).await.map(|text| text.trim().parse()) {
        Ok(Ok(version)) => return Ok(version),
        Ok(Err(_)) => "it holds no version".into(),
        Err(trouble) => trouble.to_string(),
    };
    let way = route::describe(url, http.redirected_to().as_deref());
    Err(format!("cannot read {way}: {why}"))
}
