//! Which config a restore goes by: the user's if there is one, and otherwise the archive's.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use milner_cli::{Input, progress};
use milner_config::LOCAL_FILE;
use milner_files::private;
use milner_model::spec::Backup;
use milner_model::{
    Action, Change, Code, Document, Endpoint, Error, Plan, Resource, Restore, Result, Settings,
    Spec,
};

use super::choose::Chosen;
use crate::stored_secrets;
use milner_backup::archive::bundle::Bundle;
use milner_backup::archive::{Contents, Manifest};

const USE_THE_ARCHIVES: &str = "to go by the archive's config, name a file that does not exist yet, in a folder of its own: \
                                `just restore ARCHIVE --config NEW/milner.toml`";

/// The document that the later stages of the restore go by.
pub fn document(
    input: &Input,
    chosen: &Chosen,
    mut contents: Contents,
    unpack: bool,
) -> Result<Document> {
    if input.role.is_some() || !input.node.is_empty() {
        let hint = "`just rebuild NODE` gives one node a new start";
        return Err(Error::input(
            Code::Usage,
            "a restore is of the whole cluster, and takes no --node or --role",
            hint,
        ));
    }
    let file = milner_config::locate(input.config.as_deref())?;
    let mut unpacks = where_to_unpack(input, &file, &contents)?;
    if unpacks.is_some() && file.exists() && load(input)?.spec.backup != Backup::default() {
        contents.config.forget_the_backups_place();
    }
    let manifest = &contents.manifest;
    if unpack {
        match unpacks.take() {
            Some(target) => write(&contents.config, &target)?,
            None => progress::say(format!(
                "nothing is unpacked over {}; {USE_THE_ARCHIVES}",
                file.display()
            )),
        }
    }
    let mut doc = match &unpacks {
        Some(_) if input.set.iter().any(|set| !set.starts_with("backup.")) => {
            let hint = "`just restore ARCHIVE --unpack` only writes it; edit it, and then restore";
            return Err(Error::input(
                Code::Usage,
                "--set cannot change a config that is still in the archive",
                hint,
            ));
        }
        Some(_) => contents.config.preview(folder_of(&file))?.into(),
        None => load(input)?,
    };
    let named = &doc.spec.cluster.name;
    if *named != manifest.cluster {
        let message = format!(
            "the archive is of the cluster {}, but {} names {named}",
            manifest.cluster,
            file.display()
        );
        return Err(Error::input(Code::OtherCluster, message, USE_THE_ARCHIVES));
    }
    let mut spec = Spec::clone(&doc.spec);
    let (settings, mut notes) = keep_settings(&mut spec, manifest);
    notes.extend(chosen.note());
    let volumes = contents.config.preview(folder_of(&file))?.volume_names();
    doc.run.refills = chosen.refills(manifest, &spec.volume_names());
    doc.spec = spec.into();
    doc.plan = Plan::of(Vec::new(), notes).into();
    doc.run.restore = Some(Restore {
        archive: chosen.archive.path.clone(),
        identity: chosen.archive.identity.clone(),
        snapshot: manifest.snapshot_hash().to_owned(),
        volumes,
        settings,
        unpacks,
        kept: Vec::new(),
    });
    Ok(doc)
}

fn load(input: &Input) -> Result<Document> {
    input.read_config().map_err(|error| Error {
        hint: format!("{}\n{USE_THE_ARCHIVES}", error.hint),
        ..error
    })
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new("/"))
}

/// The config file itself if it is missing. Its local file, if it only has the defaults, as in a fresh checkout.
fn where_to_unpack(input: &Input, file: &Path, contents: &Contents) -> Result<Option<PathBuf>> {
    let local = file.with_file_name(LOCAL_FILE);
    let folder = folder_of(file);
    if file.symlink_metadata().is_err() {
        return Ok(Some(file.to_owned()));
    }
    let mut present = Spec::clone(&load(input)?.spec);
    present.files.clear();
    // It may have been written only to say where the backups are.
    present.backup = Backup::default();
    let defaults = milner_config::from_text("", folder)?;
    if local.symlink_metadata().is_ok() || present != defaults {
        return Ok(None);
    }
    let mut archived = contents.config.preview(folder)?;
    // The defaults are the user's choice if they describe this very cluster, or another that lives here.
    let is_chosen = match stored_secrets::load(&present) {
        Ok(None) => false,
        Ok(Some(secrets)) if secrets.same_as(&contents.secrets) => archived.has_talos(),
        Err(error) if error.code == Code::CannotDecrypt => return Err(error),
        _ => present.cluster.name != contents.manifest.cluster,
    };
    // An archive's config always names Talos's version, which a restore keeps anyway.

    archived.cluster.talos_version = defaults.cluster.talos_version.clone();
    archived.cluster.talos_version_is_default = true;
    let adds_nothing = contents.config.files.is_empty() && archived == defaults;
    Ok((!is_chosen && !adds_nothing).then_some(local))
}

/// The config goes last, so that a killed run starts over.
fn write(bundle: &Bundle, target: &Path) -> Result<()> {
    let folder = folder_of(target);
    for (path, text) in &bundle.files {
        // Patches can hold secrets, and the folder may be a checkout.
        let top: PathBuf = path.iter().take(1).collect();
        create(&folder.join(top).join(".gitignore"), "*\n")?;
        create(&folder.join(path), text)?;
    }
    create(target, &bundle.toml)?;
    progress::say(unpacking(target));
    Ok(())
}

/// Overwrites no file. One that has this text already is left from an earlier run.
fn create(path: &Path, text: &str) -> Result<()> {
    match milner_files::read_text(path) {
        Ok(present) if present == text => Ok(()),
        _ => private::create(path, text).map_err(|cause| Error::io("write", path, cause)),
    }
}

pub fn unpacking(target: &Path) -> Change {
    Change::new(Action::Write, Resource::Config, target.display())
        .note("the archive's, with the files that it names")
}

/// The snapshot needs the Kubernetes that wrote it, and its pods' tokens name the endpoint.
/// Returns the settings, and notes on where they are not the config's.
fn keep_settings(spec: &mut Spec, manifest: &Manifest) -> (Settings, Vec<String>) {
    let mut notes = Vec::new();
    let mut settings = manifest.settings.clone();
    let archived = &settings.kubernetes_version;
    if let Some(wanted) = spec.cluster.kubernetes_version.take()
        && wanted != *archived
    {
        notes.push(format!(
            "Kubernetes comes back as {archived}, and the config asks `just up` for {wanted}"
        ));
    }
    let (wanted, archived) = (&spec.cluster.talos_version, &manifest.talos_version);
    if spec.cluster.talos_version_is_default {
        spec.cluster.talos_version = archived.clone();
    } else if wanted > archived {
        notes.push(format!(
            "Talos comes back as {archived}, and the config asks `just up` for {wanted}"
        ));
        spec.cluster.talos_version = archived.clone();
        (spec.image.iso, spec.image.sha256) = (None, None);
    }

    let served = served_addresses(spec, settings.vip);
    if let Some(ip) = settings.endpoint.ip()
        && (settings.vip == Some(ip) || manifest.nodes.values().any(|node| *node == ip))
        && !served.contains(&ip)
        && let Some(first) = served.first()
    {
        settings.endpoint = Endpoint::at(*first);
        notes.push(format!(
            "no node has the address {ip} any more, so the endpoint becomes {}",
            settings.endpoint
        ));
    }

    let mut missing: Vec<_> = manifest.nodes.keys().cloned().collect();
    missing.retain(|name| spec.node(name).is_none());
    if !missing.is_empty() {
        let missing = missing.join(", ");
        notes.push(format!(
            "the archive knows {missing} and the config does not; `kubectl delete node` clears them"
        ));
    }
    (settings, notes)
}

/// Where the restored API server will answer, the VIP first.
fn served_addresses(spec: &Spec, archived_vip: Option<Ipv4Addr>) -> Vec<Ipv4Addr> {
    let network = &spec.network;
    let vip = match archived_vip {
        Some(vip) if network.vip_is_default && network.cidr.contains(&vip) => Some(vip),
        _ => network.vip,
    };
    vip.into_iter()
        .chain(spec.control_planes().map(|node| node.ip))
        .collect()
}

#[cfg(test)]
mod tests {
    use milner_model::Minor;

    use super::*;

    #[test]
    fn the_endpoint_is_kept_wherever_something_still_answers_there() {
        for (endpoint, vip, config, expected) in [
            ("10.5.0.2", None, "control_plane.count = 3", "10.5.0.2"),
            ("10.5.0.10", Some("10.5.0.10"), "", "10.5.0.10"),
            (
                "10.5.0.10",
                Some("10.5.0.10"),
                "network.vip = false",
                "10.5.0.2",
            ),
            ("10.5.0.2", None, "network.cidr = '10.6.0.0/24'", "10.6.0.2"),
            (
                "k8s.example",
                None,
                "network.cidr = '10.6.0.0/24'",
                "k8s.example",
            ),
        ] {
            let manifest = Manifest {
                settings: Settings {
                    endpoint: endpoint.parse().unwrap(),
                    kubernetes_version: "1.34.1".parse().unwrap(),
                    contract: Minor(11),
                    vip: vip.map(|vip| vip.parse().unwrap()),
                },
                talos_version: "1.12.6".parse().unwrap(),
                nodes: [("milner-cp-1".into(), [10, 5, 0, 2].into())].into(),
                format: 1,
                cluster: "milner".into(),
                taken: String::new(),
                cluster_uid: None,
                snapshot: None,
                entry: None,
                sha256: Default::default(),
            };
            let config = format!("cluster.kubernetes_version = '1.35.0'\n{config}");
            let mut spec = milner_config::from_text(&config, Path::new("/")).unwrap();
            let (kept, _) = keep_settings(&mut spec, &manifest);
            assert_eq!(
                kept,
                Settings {
                    endpoint: expected.parse().unwrap(),
                    ..manifest.settings
                },
                "{config}"
            );
            assert_eq!(
                (spec.cluster.talos_version, spec.cluster.kubernetes_version),
                (manifest.talos_version, None)
            );
        }
    }
}
