//! Which backups are surplus.

use std::collections::BTreeSet;
use std::time::UNIX_EPOCH;

use milner_model::backup::{Keep, Periods};

use crate::{Backup, Name};

const DAY: u64 = 24 * 3600;

/// The backups that `newest` makes surplus.
///
/// Those with copies in one repository are counted apart from the rest, so that the quick backups of
/// `just up` never push out one that has the volumes. The last copy of each volume stays.
pub fn surplus<'a>(all: &'a [Backup], newest: &Name, keep: Keep) -> Vec<&'a Backup> {
    let Some(place) = all.iter().find(|it| it.name == *newest).map(Backup::place) else {
        return Vec::new();
    };
    let mut peers = Vec::from_iter(all.iter().filter(|backup| backup.place() == place));
    let names = peers.iter().map(|backup| backup.name.clone());
    let doomed = surplus_names(names.collect(), newest, keep.periods());
    let has_the_last_copy = |backup: &Backup| {
        backup.volumes().iter().any(|copy| {
            let later = all
                .iter()
                .filter(|other| other.name.stamp > backup.name.stamp);
            let mut copies = later.flat_map(Backup::volumes);
            !copies
                .any(|other| other.name == copy.name && !other.is_made_after(backup.name.taken()))
        })
    };
    peers.retain(|backup| doomed.contains(&backup.name) && !has_the_last_copy(backup));
    peers
}

/// A cluster that was emptied is another series. The last archive of each set of versions stays, and so does the last
/// healthy one: they are the way back from an upgrade, or from a cluster that has broken since.
fn surplus_names(mut all: Vec<Name>, newest: &Name, keep: Periods) -> Vec<Name> {
    all.retain(|name| name.cluster == newest.cluster && name.series == newest.series);
    // The one just written comes first even if the clock has gone back.
    all.sort_by(|a, b| (b == newest, b).cmp(&(a == newest, a)));
    let mut kept = BTreeSet::new();
    let rules: [(u32, PeriodOf); 5] = [
        (keep.last, |name| name.to_string()),
        (keep.daily, |name| name.stamp[..8].to_owned()),
        (keep.weekly, week),
        (keep.monthly, |name| name.stamp[..6].to_owned()),
        (keep.yearly, |name| name.stamp[..4].to_owned()),
    ];
    for (count, period_of) in rules {
        let mut periods = BTreeSet::new();
        for name in &all {
            if periods.len() < count as usize && periods.insert(period_of(name)) {
                kept.insert(name);
            }
        }
    }

    let mut surplus = Vec::new();
    for (index, name) in all.iter().enumerate() {
        let is_superseded = all[..index]
            .iter()
            .any(|newer| newer.versions == name.versions && (newer.healthy || !name.healthy));
        if is_superseded && !kept.contains(name) {
            surplus.push(name.clone());
        }
    }
    surplus
}

type PeriodOf = fn(&Name) -> String;

/// Weeks begin on Monday, and 1970 on a Thursday.
fn week(name: &Name) -> String {
    let since = name.taken().duration_since(UNIX_EPOCH).unwrap_or_default();
    ((since.as_secs() / DAY + 3) / 7).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::tests::backup;
    use crate::name::tests::name;

    fn surplus(all: Vec<Name>, newest: &Name, last: u32) -> Vec<Name> {
        surplus_names(all, newest, Keep::Last(last).periods())
    }

    #[test]
    fn a_table_keeps_the_newest_of_each_period() {
        let all = Vec::from_iter((0..140).map(|half| name("lab", half * DAY / 2, Some("a"), true)));
        let keep = Periods {
            daily: 2,
            weekly: 2,
            monthly: 3,
            ..Periods::default()
        };
        let gone = surplus_names(all.clone(), &all[139], keep);
        let kept = all.iter().filter(|name| !gone.contains(name));
        assert_eq!(
            Vec::from_iter(kept.map(|name| &name.stamp[4..11])),
            ["0131T12", "0228T12", "0308T12", "0310T12", "0311T12"]
        );
    }

    #[test]
    fn neither_quick_backups_nor_a_lost_volume_push_out_its_last_copy() {
        let all = [
            backup(1, "a", &[("db", 0, 9), ("lost", 0, 9)]),
            backup(2, "a", &[("db", 0, 9)]),
            backup(3, "a", &[("db", 0, 9)]),
            backup(4, "a", &[]),
            backup(5, "a", &[]),
        ];
        let gone = |newest: usize| super::surplus(&all, &all[newest].name, Keep::Last(1));
        assert_eq!(gone(4), [&all[3]]);
        assert_eq!(gone(2), [&all[1]]);

        // An empty volume has taken the place of a lost one.
        let all = [
            backup(1, "a", &[("db", 0, 9)]),
            backup(2, "a", &[("db", 2, 1)]),
            backup(3, "a", &[("db", 2, 1)]),
        ];
        assert_eq!(super::surplus(&all, &all[2].name, Keep::Last(1)), [&all[1]]);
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
