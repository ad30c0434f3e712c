//! The deprecated APIs that clients have asked for, which each API server lists among its metrics.

use std::collections::BTreeSet;

use kube::core::Request;
use milner_model::cluster::DeprecatedApi;
use milner_model::{Endpoint, Result, Spec};
use milner_talos_config::Secrets;

use super::api::Api;

const METRIC: &str = "apiserver_requested_deprecated_apis{";

/// Those of every control plane's API server, since it started.
pub async fn deprecated_apis(spec: &Spec, secrets: &Secrets) -> Result<BTreeSet<DeprecatedApi>> {
    let mut found = BTreeSet::new();
    for node in spec.control_planes() {
        let api = Api::new(&Endpoint::at(node.ip).to_string(), secrets)?;
        let exchange = async {
            let request = Request::new("").get("metrics", &Default::default());
            let request = request.map_err(kube::Error::BuildRequest)?;
            api.client.request_text(request).await
        };
        let metrics = api.call("read the metrics", exchange).await?;
        found.extend(metrics.lines().filter_map(parse));
    }
    Ok(found)
}

/// `None` for another metric, and for an API that no release is to remove.
fn parse(line: &str) -> Option<DeprecatedApi> {
    let (labels, _) = line.strip_prefix(METRIC)?.split_once('}')?;
    let label = |name: &str| {
        let mut pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
        Some(pairs.find(|(key, _)| *key == name)?.1.trim_matches('"'))
    };
    let version = format!("{}/{}", label("group")?, label("version")?);
    Some(DeprecatedApi {
        name: format!("{} {}", version.trim_start_matches('/'), label("resource")?),
        removed_in: label("removed_release")?.strip_prefix("1.")?.parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_api_with_a_release_that_removes_it_counts() {
        let metrics = r#"# TYPE apiserver_requested_deprecated_apis gauge
apiserver_requested_deprecated_apis{group="",removed_release="",resource="endpoints",subresource="",version="v1"} 1
apiserver_requested_deprecated_apis{group="batch",removed_release="1.25",resource="cronjobs",subresource="status",version="v1beta1"} 1
apiserver_request_total{group="batch",resource="jobs",version="v1"} 7"#;
        let expected = DeprecatedApi {
            name: "batch/v1beta1 cronjobs".into(),
            removed_in: 25,
        };
        assert_eq!(
            Vec::from_iter(metrics.lines().filter_map(parse)),
            [expected]
        );
    }
}
