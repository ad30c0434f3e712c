//! Which backup `latest` is, and which copy of a volume goes with a backup.
//!
//! After a loss, someone may build an empty cluster, and a timer may back it up. That must not hide the backups from before.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use milner_model::backup::Refill;

use crate::Backup;

/// A new volume that is this old is meant to be as it is.
const SETTLED: Duration = Duration::from_secs(7 * 24 * 3600);

/// The newest healthy backup with etcd of the newest cluster that is not an empty start. `all` has the oldest first.
pub fn latest(all: &[Backup]) -> Option<&Backup> {
    // Without etcd, only a backup of VMs alone is healthy.
    let is_whole = |backup: &&Backup| backup.has_etcd() || backup.name.healthy;
    let mut chosen: Option<&Backup> = None;
    for backup in all.iter().filter(is_whole) {
        if chosen.is_none_or(|old| is_better(all, backup, old)) {
            chosen = Some(backup);
        }
    }
    chosen
}

fn is_better(all: &[Backup], new: &Backup, old: &Backup) -> bool {
    // A restore that is run again must not take the state that it saved on its way out.
    !new.is_before_a_restore()
        && (new.name.healthy || !old.name.healthy)
        && (new.name.series == old.name.series || !is_an_empty_start(all, new, old))
}

/// A cluster whose manifests hold all of its apps is always empty, so only a change says anything.
fn has_been_emptied(new: &Backup, old: &Backup) -> bool {
    new.is_empty() && !old.is_empty()
}

fn is_an_empty_start(all: &[Backup], new: &Backup, old: &Backup) -> bool {
    if has_been_emptied(new, old) {
        return true;
    }
    // A quick backup has no volumes to go by, so the last one of its series that has speaks for it.
    let last_with_volumes = |of: &Backup| {
        all.iter().rfind(|it| {
            it.name.series == of.name.series && it.id() <= new.id() && !it.volumes().is_empty()
        })
    };
    match (last_with_volumes(new), last_with_volumes(old)) {
        (_, None) => false,
        (None, Some(_)) => new.is_empty() || !new.covers_volumes(),
        (Some(new), Some(old)) => new
            .volumes()
            .iter()
            .any(|copy| is_made_anew(&copy.name, new, old)),
    }
}

/// Whether `new` has another volume under this name than `old`, which holds no more and has not settled.
fn is_made_anew(volume: &str, new: &Backup, old: &Backup) -> bool {
    let (Some(now), Some(before)) = (new.copy_of(volume), old.copy_of(volume)) else {
        return false;
    };
    let is_young = now.is_made_after(new.name.taken() - SETTLED);
    let is_unsettled = is_young || has_been_emptied(new, old);
    now.is_made_after(old.name.taken()) && now.bytes <= before.bytes && is_unsettled
}

/// The backup with the newest copy of a volume that is not an empty start.
pub fn latest_copy<'a>(all: &'a [Backup], volume: &str) -> Option<&'a Backup> {
    let mut chosen = None;
    for backup in all.iter().filter(|backup| backup.copy_of(volume).is_some()) {
        if chosen.is_none_or(|old| !is_made_anew(volume, backup, old)) {
            chosen = Some(backup);
        }
    }
    chosen
}

/// The backup with the copy of a volume that was made with this ID, or else last before it, or else first after it.
fn nearest_copy<'a>(all: &'a [Backup], volume: &str, id: &str) -> Option<&'a Backup> {
    let (earlier, later) = all.split_at(all.partition_point(|backup| backup.id() <= id));
    let has_it = |backup: &&Backup| backup.copy_of(volume).is_some();
    earlier.iter().rfind(has_it).or(later.iter().find(has_it))
}

/// A backup that is to be restored or verified, among the others in its folder.
pub struct Chosen<'a> {
    /// With the entry that its archive holds.
    pub backup: Backup,
    pub others: &'a [Backup],
    /// It was asked for as `latest`.
    pub is_latest: bool,
}

impl Chosen<'_> {
    /// A copy of each volume that the backup had, or that the config has, as far as there is one.
    pub fn refills(&self, configured: &[String], identity: Option<&Path>) -> Vec<Refill> {
        let id = self.backup.id();
        let mut all = self.others.to_vec();
        all.retain(|other| other.archive != self.backup.archive);
        let place = all.partition_point(|other| other.id() <= id);
        all.insert(place, self.backup.clone());

        // A quick backup does not say which volumes were unattached, and the last full one before it does.
        let mut names = BTreeSet::from_iter(configured);
        if let Some(full) = all[..=place].iter().rfind(|it| it.covers_volumes()) {
            names.extend(full.volumes().iter().map(|copy| &copy.name));
        }
        let mut refills = Vec::new();
        for name in names {
            let from = if self.is_latest {
                latest_copy(&all, name)
            } else {
                nearest_copy(&all, name, id)
            };
            refills.extend(from.and_then(|it| it.refill(name, identity)));
        }
        refills
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::tests::backup;

    fn with(mut backup: Backup, change: fn(&mut Backup)) -> Backup {
        change(&mut backup);
        backup
    }

    #[test]
    fn an_empty_new_cluster_hides_no_backup() {
        let good = backup(1, "a", &[("db", 0, 900)]);
        let empty: fn(&mut Backup) = |it| it.entry.as_mut().unwrap().is_empty = true;
        let unhealthy: fn(&mut Backup) = |it| it.name.healthy = false;
        let no_etcd: fn(&mut Backup) = |it| {
            it.entry.as_mut().unwrap().has_etcd = false;
            it.name.healthy = false;
        };
        let saved: fn(&mut Backup) =
            |it| it.entry.as_mut().unwrap().reason = crate::Reason::BeforeRestore;
        // The later backups, and the index of `latest` and of the volume's latest copy.
        for (later, cluster, volume) in [
            (vec![backup(2, "a", &[("db", 0, 1)])], 1, 1),
            (vec![backup(2, "a", &[])], 1, 0),
            (
                vec![with(backup(2, "a", &[("db", 0, 900)]), unhealthy)],
                0,
                1,
            ),
            (vec![with(backup(2, "0", &[("db", 0, 900)]), no_etcd)], 0, 1),
            (vec![with(backup(2, "a", &[]), saved)], 0, 0),
            (vec![backup(2, "b", &[])], 0, 0),
            // Only the volume was lost.
            (vec![backup(2, "a", &[("db", 2, 5)])], 1, 0),
            // Nobody has used the new cluster for a month.
            (vec![with(backup(30, "b", &[("db", 2, 5)]), empty)], 0, 0),
            // After `down` and `up`, the volume is the same.
            (vec![with(backup(2, "b", &[("db", 0, 900)]), empty)], 0, 1),
            (vec![backup(2, "b", &[("db", 0, 900)])], 1, 1),
            // After the loss of the drive it is another.
            (
                vec![backup(2, "b", &[("db", 2, 5)]), backup(3, "b", &[])],
                0,
                0,
            ),
            (vec![backup(2, "b", &[("db", 2, 901)])], 1, 1),
            (
                vec![
                    backup(2, "b", &[("db", 2, 5)]),
                    backup(9, "b", &[("db", 2, 5)]),
                ],
                2,
                2,
            ),
        ] {
            let all = [vec![good.clone()], later].concat();
            assert_eq!(latest(&all), Some(&all[cluster]), "{all:#?}");
            assert_eq!(latest_copy(&all, "db"), Some(&all[volume]), "{all:#?}");
        }
    }

    #[test]
    fn a_new_volume_settles_in_a_cluster_that_has_only_its_manifests() {
        let empty: fn(&mut Backup) = |it| it.entry.as_mut().unwrap().is_empty = true;
        for (day, chosen) in [(3, 0), (30, 1)] {
            let all = [
                backup(1, "a", &[("db", 0, 900)]),
                backup(day, "b", &[("db", 2, 5)]),
            ]
            .map(|it| with(it, empty));
            assert_eq!(latest(&all), Some(&all[chosen]));
            assert_eq!(latest_copy(&all, "db"), Some(&all[chosen]));
        }
    }

    #[test]
    fn a_quick_backup_goes_with_the_copy_from_before_it() {
        let copy: &[_] = &[("db", 0, 1)];
        let all = [
            backup(1, "a", &[]),
            backup(2, "a", copy),
            backup(3, "a", &[]),
            backup(4, "a", copy),
        ];
        for (of, from) in [(0, 1), (1, 1), (2, 1), (3, 3)] {
            assert_eq!(nearest_copy(&all, "db", all[of].id()), Some(&all[from]));
        }
        assert_eq!(nearest_copy(&all, "other", all[0].id()), None);
    }
}
