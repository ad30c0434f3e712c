//! Which config a restore goes by: the user's if there is one, and otherwise the archive's.

use std::path::{Path, PathBuf};

use milner_core::config::{self, LOCAL_FILE};
use milner_core::pipe::Input;
use milner_core::{Action, Change, Document, Endpoint, Error, Resource, Result, Settings, files, progress};
use milner_machine::Secrets;

use super::Restore;
use crate::backup::archive::{Archive, Contents, Manifest};
use crate::backup::bundle::Bundle;
use crate::private;

const USE_THE_ARCHIVES: &str = "to go by the archive's config, name a file that does not exist yet, in a folder of its own: \
                                `MILNER_CONFIG=NEW/milner.toml just restore ARCHIVE`";

pub fn document(input: &Input, archive: Archive, contents: &Contents, unpack: bool) -> Result<Document> {
    if input.role.is_some() || !input.node.is_empty() {
        let hint = "`just rebuild NODE` gives one node a new start";
        return Err(Error::input("usage", "a restore is of the whole cluster, and takes no --node or --role", hint));
    }
    let (manifest, file) = (&contents.manifest, config::locate(input.config.as_deref())?);
    let mut unpacks = place_to_unpack(input, &file, contents)?;
    match unpacks.take_if(|_| unpack) {
        Some(target) => write(&contents.config, &target)?,
        None if unpack => progress::say(format!("nothing is unpacked over {}; {USE_THE_ARCHIVES}", file.display())),
        None => {}
    }
    let mut doc = match &unpacks {
        Some(_) if !input.set.is_empty() => {
            let hint = "`just restore ARCHIVE --unpack` only writes it; edit it, and then restore";
            return Err(Error::input("usage", "--set cannot change a config that is still in the archive", hint));
        }
        Some(_) => contents.config.preview(folder_of(&file))?,
        None => load(input)?,
    };
    if doc.cluster.name != manifest.cluster {
        let (archived, named) = (&manifest.cluster, &doc.cluster.name);
        let message = format!("the archive is of the cluster {archived}, but {} names {named}", file.display());
        return Err(Error::input("other-cluster", message, USE_THE_ARCHIVES));
    }
    let settings = keep_settings(&mut doc, manifest);
    Restore { archive, snapshot: manifest.snapshot.sha256.clone(), settings, unpacks, kept: Vec::new() }
        .add_to(&mut doc)?;
    Ok(doc)
}

fn load(input: &Input) -> Result<Document> {
    input.read_config().map_err(|error| Error { hint: format!("{}\n{USE_THE_ARCHIVES}", error.hint), ..error })
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new("/"))
}

/// The config file itself if it is missing. Its local file, if it only has the defaults, as in a fresh checkout.
fn place_to_unpack(input: &Input, file: &Path, contents: &Contents) -> Result<Option<PathBuf>> {
    let (local, folder) = (file.with_file_name(LOCAL_FILE), folder_of(file));
    if file.symlink_metadata().is_err() {
        return Ok(Some(file.to_owned()));
    }
    let (present, defaults) = (Document { files: Vec::new(), ..load(input)? }, config::from_text("", folder)?);
    if local.symlink_metadata().is_ok() || present != defaults {
        return Ok(None);
    }
    // The defaults are the user's choice if they describe this very cluster, or another that lives here.
    let is_chosen = match Secrets::load(&present.cluster.secrets_dir) {
        Ok(None) => false,
        Ok(Some(secrets)) if secrets.same_as(&contents.secrets) => true,
        _ => present.cluster.name != contents.manifest.cluster,
    };
    // An archive's config always names Talos's version, which a restore keeps anyway.
    let mut archived = contents.config.preview(folder)?;
    archived.cluster.talos_version = defaults.cluster.talos_version.clone();
    archived.cluster.talos_version_is_default = true;
    let adds_nothing = contents.config.files.is_empty() && archived == defaults;
    Ok((!is_chosen && !adds_nothing).then_some(local))
}

/// The config goes last, so that a killed run starts over. No file is overwritten.
fn write(bundle: &Bundle, target: &Path) -> Result<()> {
    let create = |path: PathBuf, text: &str| match files::read_text(&path) {
        Ok(present) if present == text => Ok(()),
        _ => private::create(&path, text),
    };
    let folder = folder_of(target);
    for (path, text) in &bundle.files {
        // Patches can hold secrets, and the folder may be a checkout.
        create(folder.join(path.iter().take(1).collect::<PathBuf>()).join(".gitignore"), "*\n")?;
        create(folder.join(path), text)?;
    }
    create(target.to_owned(), &bundle.toml)?;
    progress::say(unpacking(target));
    Ok(())
}

pub fn unpacking(target: &Path) -> Change {
    Change::new(Action::Write, Resource::Config, target.display()).note("the archive's, with the files that it names")
}

/// The snapshot needs the Kubernetes that wrote it, and its pods' tokens name the endpoint.
fn keep_settings(doc: &mut Document, manifest: &Manifest) -> Settings {
    let mut settings = manifest.settings.clone();
    let archived = &settings.kubernetes_version;
    if let Some(wanted) = doc.cluster.kubernetes_version.take().filter(|wanted| wanted != archived) {
        doc.notes.push(format!("Kubernetes comes back as {archived}, and the config asks `just up` for {wanted}"));
    }
    if doc.cluster.talos_version_is_default {
        doc.cluster.talos_version = manifest.talos_version.clone();
    }

    let kept_vip = settings.vip.filter(|vip| doc.network.vip_is_default && doc.network.cidr.contains(vip));
    let served: Vec<_> = kept_vip.or(doc.network.vip).into_iter().chain(doc.control_planes().map(|it| it.ip)).collect();
    let was_served = |ip: &_| settings.vip == Some(*ip) || manifest.nodes.values().any(|node| node == ip);
    if let Some((lost, first)) =
        settings.endpoint.ip().filter(|ip| was_served(ip) && !served.contains(ip)).zip(served.first())
    {
        settings.endpoint = Endpoint::at(*first);
        doc.notes
            .push(format!("no node has the address {lost} any more, so the endpoint becomes {}", settings.endpoint));
    }

    let missing: Vec<&str> =
        manifest.nodes.keys().map(String::as_str).filter(|name| doc.node(name).is_none()).collect();
    if !missing.is_empty() {
        let missing = missing.join(", ");
        doc.notes
            .push(format!("the archive knows {missing} and the config does not; `kubectl delete node` clears them"));
    }
    settings
}

#[cfg(test)]
mod tests {
    use milner_core::Minor;

    use super::*;

    #[test]
    fn the_endpoint_is_kept_wherever_something_still_answers_there() {
        for (endpoint, vip, config, expected) in [
            ("10.5.0.2", None, "control_plane.count = 3", "10.5.0.2"),
            ("10.5.0.10", Some("10.5.0.10"), "", "10.5.0.10"),
            ("10.5.0.10", Some("10.5.0.10"), "network.vip = false", "10.5.0.2"),
            ("10.5.0.2", None, "network.cidr = '10.6.0.0/24'", "10.6.0.2"),
            ("k8s.example", None, "network.cidr = '10.6.0.0/24'", "k8s.example"),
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
                ..crate::backup::archive::tests::contents().manifest
            };
            let config = format!("cluster.kubernetes_version = '1.35.0'\n{config}");
            let mut doc = config::from_text(&config, Path::new("/")).unwrap();
            let kept = keep_settings(&mut doc, &manifest);
            assert_eq!(kept, Settings { endpoint: expected.parse().unwrap(), ..manifest.settings }, "{config}");
            assert_eq!((doc.cluster.talos_version, doc.cluster.kubernetes_version), (manifest.talos_version, None));
        }
    }
}
