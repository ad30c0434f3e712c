//! The names of archives, which say what can be known without the key to an encrypted one.

use std::fmt;
use std::time::SystemTime;

use milner_model::{KubernetesVersion, TalosVersion, names};

const UNHEALTHY: &str = "-unhealthy";
const ENDING: &str = ".tar.gz";
const ENCRYPTED: &str = ".age";
/// Every 0 stands for a digit.
const STAMP: &str = "00000000T000000.000Z";

/// `CLUSTER-STAMP-SERIES[_TALOS[_SCHEMATIC]_KUBERNETES][-unhealthy].tar.gz[.age]`
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub cluster: String,
    /// The time in UTC, which is the backup's ID.
    pub stamp: String,
    /// Differs for each cluster that was bootstrapped under this name.
    pub series: String,
    /// Each after an underscore. Empty where the name has none.
    pub versions: String,
    pub healthy: bool,
    pub encrypted: bool,
}

pub fn id_at(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time)
        .to_string()
        .replace(['-', ':'], "")
}

impl Name {
    /// The start of 1970 for a stamp that is no date.
    pub fn taken(&self) -> SystemTime {
        let mut text = self.stamp.clone();
        for (place, mark) in [(13, ':'), (11, ':'), (6, '-'), (4, '-')] {
            text.insert(place, mark);
        }
        humantime::parse_rfc3339(&text).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    pub fn new(
        cluster: &str,
        time: SystemTime,
        uid: Option<&str>,
        healthy: bool,
        encrypted: bool,
    ) -> Self {
        Self {
            cluster: cluster.to_owned(),
            stamp: id_at(time),
            series: uid.map_or_else(|| "0".repeat(8), names::digest),
            versions: String::new(),
            healthy: healthy && uid.is_some(),
            encrypted,
        }
    }

    pub fn of_versions(
        self,
        talos: &TalosVersion,
        schematic: Option<&str>,
        kubernetes: &KubernetesVersion,
    ) -> Self {
        let schematic = schematic.map(|id| format!("_{id:.8}")).unwrap_or_default();
        Self {
            versions: format!("_{talos}{schematic}_{kubernetes}").replace(['-', '/'], "."),
            ..self
        }
    }

    pub fn parse(file: &str) -> Option<Self> {
        let plain = file.strip_suffix(ENCRYPTED);
        let stem = plain.unwrap_or(file).strip_suffix(ENDING)?;
        let unhealthy = stem.strip_suffix(UNHEALTHY);
        let (rest, series) = unhealthy.unwrap_or(stem).rsplit_once('-')?;
        let (series, versions) = series.split_at(series.find('_').unwrap_or(series.len()));
        let (cluster, stamp) = rest.rsplit_once('-')?;
        (stamp.replace(|c: char| c.is_ascii_digit(), "0") == STAMP).then(|| Self {
            cluster: cluster.to_owned(),
            stamp: stamp.to_owned(),
            series: series.to_owned(),
            versions: versions.to_owned(),
            healthy: unhealthy.is_none(),
            encrypted: plain.is_some(),
        })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let health = if self.healthy { "" } else { UNHEALTHY };
        let age = if self.encrypted { ENCRYPTED } else { "" };
        write!(
            f,
            "{}-{}-{}{}{health}{ENDING}{age}",
            self.cluster, self.stamp, self.series, self.versions
        )
    }
}

#[cfg(test)]
pub mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    pub fn name(cluster: &str, second: u64, uid: Option<&str>, healthy: bool) -> Name {
        Name::new(
            cluster,
            UNIX_EPOCH + Duration::from_secs(second),
            uid,
            healthy,
            second.is_multiple_of(2),
        )
    }

    #[test]
    fn names_are_stable_and_only_ours_are_read() {
        let ours = name("my-lab", 2, Some("abc"), false);
        assert_eq!(
            ours.to_string(),
            "my-lab-19700101T000002.000Z-ba7816bf-unhealthy.tar.gz.age"
        );
        assert_eq!(ours.taken(), UNIX_EPOCH + Duration::from_secs(2));
        assert_eq!(Name::parse(&ours.to_string()), Some(ours));
        for other in [
            "lab-before-upgrade.tar.gz",
            "lab-19700101T000002.000Z-ba7816bf.tar.gz.keep",
            "lab.tar.gz",
        ] {
            assert_eq!(Name::parse(other), None, "{other}");
        }
    }
}
