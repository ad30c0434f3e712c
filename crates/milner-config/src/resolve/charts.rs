//! Tells from a chart's keys where the chart is, and finds its values.

use std::path::Path;

use milner_model::Code;
use milner_model::fault::{Blame, Checked, bad_config, ensure};
use milner_model::spec::{Chart, ChartSource};

use super::files;
use crate::keys::{self, Config};

pub fn all(config: &Config, folder: &Path) -> Checked<Vec<Chart>> {
    let mut charts = Vec::new();
    for (name, keys) in &config.charts {
        let mut values = Vec::new();
        for (index, text) in keys.values.iter().enumerate() {
            let key = ["charts", name, "values", &index.to_string()];
            let file = files::path("a file of values", text, folder).at(&key[..])?;
            files::check_text(&file, Code::BadConfig, "values").at(&key[..])?;
            values.push(file);
        }
        charts.push(Chart {
            name: name.clone(),
            namespace: keys.namespace.clone().unwrap_or("default".into()),
            source: source(name, keys, folder).at(&["charts", name][..])?,
            values,
        });
    }
    Ok(charts)
}

fn source(name: &str, keys: &keys::Chart, folder: &Path) -> milner_model::Result<ChartSource> {
    let trimmed = |key: &Option<String>| key.as_deref().map(|text| text.trim().to_owned());
    let repo = trimmed(&keys.repo);
    let chart = match (trimmed(&keys.chart), trimmed(&keys.name), &repo) {
        (Some(chart), None, _) | (None, Some(chart), Some(_)) => chart,
        (None, None, Some(_)) => name.to_owned(),
        _ => {
            return Err(bad_config(
                format!("[charts.{name}] does not name exactly one chart"),
                "give `chart`, as an oci:// URL or a folder; or give `repo` and `name`",
            ));
        }
    };
    if repo.is_none() && !chart.contains("://") {
        ensure(
            keys.version.is_none(),
            format!("[charts.{name}] has a version, but its chart is the path {chart:?}"),
            "for a chart in a repository, give `repo` and `name`; a local one has no `version`",
        )?;
        let path = files::path("a chart", &chart, folder)?;
        return Ok(ChartSource::Local { path });
    }
    let Some(version) = trimmed(&keys.version) else {
        return Err(bad_config(
            format!("[charts.{name}] has no version"),
            "add one, such as `version = \"1.2.3\"`; `helm show chart` prints the newest",
        ));
    };
    Ok(ChartSource::Remote {
        chart,
        repo,
        version,
    })
}
