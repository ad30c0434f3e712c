//! The rules for the storage class and the charts.

use url::Url;

use super::{check_path, is_a_line, is_plain_http};
use crate::fault::{Blame, Checked, ensure};
use crate::names::LABEL_RULE;
use crate::spec::{Chart, ChartSource};
use crate::{Spec, names};

/// Helm's own limit.
const LONGEST_RELEASE_NAME: usize = 53;

pub(super) fn check_all(spec: &Spec) -> Checked {
    if let Some(storage) = &spec.storage {
        let volume = &storage.volume;
        let mut nodes = spec.nodes.iter();
        let role = if spec.has_workers() {
            "workers"
        } else {
            "control_plane"
        };
        ensure(
            nodes.any(|node| node.mounted_volumes().any(|own| own == volume)),
            format!("storage.volume is {volume:?}, and no node has such a volume"),
            format!("put `volumes = {{ {volume:?} = \"20GiB\" }}` under [{role}]"),
        )
        .at("storage.volume")?;
    }
    for chart in &spec.charts {
        check_chart(chart)?;
    }
    Ok(())
}

fn check_chart(chart: &Chart) -> Checked {
    let Chart {
        name, namespace, ..
    } = chart;
    ensure(
        names::is_label(name) && name.len() <= LONGEST_RELEASE_NAME,
        format!("{name:?} is not a name for a release"),
        format!("{LABEL_RULE}, at most {LONGEST_RELEASE_NAME}"),
    )
    .at(&["charts", name][..])?;
    ensure(
        names::is_label(namespace),
        format!("charts.{name}.namespace is {namespace:?}"),
        format!("{LABEL_RULE}, at most 63"),
    )
    .at(&["charts", name, "namespace"][..])?;
    for file in &chart.values {
        check_path(&format!("charts.{name}.values"), file)?;
    }
    match &chart.source {
        ChartSource::Local { path } => check_path(&format!("charts.{name}.chart"), path),
        ChartSource::Remote {
            chart,
            repo,
            version,
        } => {
            check_address(name, chart, repo.as_deref())?;
            // With a range, the same config would install something else tomorrow.
            ensure(
                semver::Version::parse(version.trim_start_matches('v')).is_ok(),
                format!("charts.{name}.version is {version:?}"),
                "give one exact version, such as \"1.2.3\"",
            )
            .at(&["charts", name, "version"][..])
        }
    }
}

/// No URL is quoted, in case it holds a password.
fn check_address(name: &str, chart: &str, repo: Option<&str>) -> Checked {
    let Some(repo) = repo else {
        let is_oci = |url: Url| {
            url.scheme() == "oci" && url.username().is_empty() && url.password().is_none()
        };
        return ensure(
            is_a_line(chart) && Url::parse(chart).is_ok_and(is_oci),
            format!("charts.{name}.chart is a URL, but not a plain oci:// one"),
            "give the URL of a chart repository as `repo`; `helm registry login` keeps a registry's password",
        )
        .at(&["charts", name, "chart"][..]);
    };
    ensure(
        is_a_line(repo) && Url::parse(repo).is_ok_and(is_plain_http),
        format!("charts.{name}.repo is not a plain http or https URL"),
        "write it without a user or password; a chart in a registry is `chart = \"oci://...\"`",
    )
    .at(&["charts", name, "repo"][..])?;
    ensure(
        names::is_plain(chart, 250),
        format!("[charts.{name}] has a repo, and no plain name of a chart in it"),
        "write it like `name = \"vault\"`",
    )
    .at(&["charts", name][..])
}
