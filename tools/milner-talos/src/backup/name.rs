//! The names of archives, and which archives are surplus.
//!
//! Pruning goes by names alone, since it has no key to an encrypted archive.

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
    pub stamp: String,
    /// Differs for each cluster that was bootstrapped under this name.
    series: String,
    /// Each after an underscore. Empty where the name has none.
    versions: String,
    healthy: bool,
    encrypted: bool,
}

impl Name {
    pub fn new(
        cluster: &str,
        time: SystemTime,
        uid: Option<&str>,
        healthy: bool,
        encrypted: bool,
    ) -> Self {
        Self {
            cluster: cluster.to_owned(),
            stamp: humantime::format_rfc3339_millis(time)
                .to_string()
                .replace(['-', ':'], ""),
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

/// A cluster that was emptied is another series. The last archive of each set of versions stays, and so does the last
/// healthy one: they are the way back from an upgrade, or from a cluster that has broken since.
pub fn surplus(mut all: Vec<Name>, newest: &Name, keep: u32) -> Vec<Name> {
    all.retain(|name| name.cluster == newest.cluster && name.series == newest.series);
    // The one just written comes first even if the clock has gone back.
    all.sort_by(|a, b| (b == newest, b).cmp(&(a == newest, a)));
    let mut surplus = Vec::new();
    for (index, name) in all.iter().enumerate().skip(keep.max(1) as usize) {
        let is_superseded = all[..index]
            .iter()
            .any(|newer| newer.versions == name.versions && (newer.healthy || !name.healthy));
        if is_superseded {
            surplus.push(name.clone());
        }
    }
    surplus
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    fn name(cluster: &str, second: u64, uid: Option<&str>, healthy: bool) -> Name {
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
        assert_eq!(Name::parse(&ours.to_string()), Some(ours));
        for other in [
            "lab-before-upgrade.tar.gz",
            "lab-19700101T000002.000Z-ba7816bf.tar.gz.keep",
            "lab.tar.gz",
        ] {
            assert_eq!(Name::parse(other), None, "{other}");
        }
    }

    #[test]
    fn the_archive_from_before_an_upgrade_outlasts_those_that_follow() {
        let at = |second, talos: &str| {
            name("lab", second, Some("a"), true).of_versions(
                &talos.parse().unwrap(),
                None,
                &"1.34.1".parse().unwrap(),
            )
        };
        let all = [
            at(1, "v1.13.9"),
            at(2, "v1.13.9"),
            at(3, "v1.14.0-rc.1"),
            at(5, "v1.14.0-rc.1"),
        ];
        assert_eq!(
            all[2].to_string(),
            "lab-19700101T000003.000Z-ca978112_v1.14.0.rc.1_v1.34.1.tar.gz"
        );
        assert_eq!(Name::parse(&all[2].to_string()).as_ref(), Some(&all[2]));
        assert_eq!(
            surplus(all.to_vec(), &all[3], 1),
            [all[2].clone(), all[0].clone()]
        );
        let (talos, kubernetes) = ("v1.13.9".parse().unwrap(), "1.34.1".parse().unwrap());
        let extended =
            name("lab", 7, Some("a"), true).of_versions(&talos, Some("613e1592b2da"), &kubernetes);
        assert_eq!(
            surplus(
                vec![
                    Name {
                        healthy: false,
                        ..at(1, "v1.13.9")
                    },
                    extended.clone()
                ],
                &extended,
                1
            ),
            []
        );
    }

    #[test]
    fn pruning_spares_other_clusters_earlier_lives_and_the_last_healthy_archive() {
        let ours = |second, healthy| name("lab", second, Some("a"), healthy);
        let others = [
            name("lab-2", 0, Some("a"), true),
            name("lab", 0, Some("earlier"), true),
        ];
        let gone = |all: &[Name], keep| surplus([&others, all].concat(), all.last().unwrap(), keep);
        assert_eq!(
            gone(&[ours(1, true), ours(2, true), ours(3, true)], 2),
            [ours(1, true)]
        );
        let broken = [
            ours(1, true),
            ours(2, true),
            ours(3, false),
            ours(4, false),
            ours(5, false),
        ];
        assert_eq!(gone(&broken, 2), [ours(3, false), ours(1, true)]);
        assert_eq!(
            gone(&[ours(1, true), name("lab", 2, Some("emptied"), true)], 1),
            []
        );
        assert_eq!(gone(&[ours(1, true), name("lab", 2, None, true)], 1), []);
        assert_eq!(gone(&[ours(9, true), ours(1, true)], 1), [ours(9, true)]);
    }
}
