//! `fetch` and `verify`: finding an ISO or a disk image that passes the checks, and adding it to the document.

use std::path::{Path, PathBuf};
use std::time::Duration;

use milner_core::{Action, Change, Document, Error, Exit, ResolvedImage, Resource, Result, progress};
use milner_schematic::{Memory, Recipe, Schematic};

use crate::cache::{Entry, Record, Writer};
use crate::check::{self, Check, Failure, Verified};
use crate::factory::{self, Factory};

struct Found {
    id: String,
    path: PathBuf,
    verified: Verified,
}

enum Cached {
    Good(Found),
    Bad(PathBuf, Failure),
    Absent,
}

pub async fn fetch(doc: &mut Document, timeout: Duration) -> Result<()> {
    let (schematic, memory) = (Schematic::of(&doc.image)?, Memory::of(&doc.image)?);
    let found = if let Some(path) = &doc.image.iso {
        let verified = local(path, doc, Exit::BadInput)?;
        register_for_installer(doc, &schematic, &memory, timeout).await?;
        Found { id: schematic.id(&memory), path: path.clone(), verified }
    } else if let Cached::Good(found) = cached(doc, &schematic, &memory) {
        found
    } else {
        let writer = Writer::lock(memory.folder(), timeout).await?;
        // Whoever held the lock may have fetched this very ISO.
        match cached(doc, &schematic, &memory) {
            Cached::Good(found) => found,
            unusable => {
                let found = download(doc, &schematic, &memory, &writer, timeout).await;
                let found = found.map_err(|error| with_cache_state(error, doc, &unusable))?;
                let name = format!("talos-{}-{}", doc.cluster.talos_version, doc.host.arch);
                let replaced = if let Cached::Bad(_, why) = unusable {
                    format!("; replaces the cached one, as {why}")
                } else {
                    String::new()
                };
                let note = format!("checked: {}{replaced}", names(&found.verified).join(", "));
                doc.did(Change::new(Action::Download, Resource::Image, name).note(note));
                found
            }
        }
    };
    resolve(doc, found);
    Ok(())
}

pub fn verify(doc: &mut Document) -> Result<()> {
    let (schematic, memory) = (Schematic::of(&doc.image)?, Memory::of(&doc.image)?);
    let found = match &doc.image.iso {
        Some(path) => {
            Found { id: schematic.id(&memory), path: path.clone(), verified: local(path, doc, Exit::CheckFound)? }
        }
        None => match cached(doc, &schematic, &memory) {
            Cached::Good(found) => found,
            Cached::Bad(path, failure) => {
                let what = format!("the cached {} {}", doc.image.boot.noun(), path.display());
                return Err(failure.report(Exit::CheckFound, &what, "`milner-image fetch` downloads it again"));
            }
            Cached::Absent => {
                let (version, arch) = (&doc.cluster.talos_version, doc.host.arch);
                let message = format!(
                    "the cache has no {} of Talos {version} for {arch} with this schematic",
                    doc.image.boot.noun()
                );
                return Err(Error::new(Exit::CheckFound, "iso-missing", message, "`milner-image fetch` downloads it"));
            }
        },
    };
    progress::say(format_args!("{} passed: {}", found.path.display(), names(&found.verified).join(", ")));
    resolve(doc, found);
    Ok(())
}

fn local(path: &Path, doc: &Document, exit: Exit) -> Result<Verified> {
    check::file(path, doc, None).map_err(|failure| {
        let (version, arch) = (&doc.cluster.talos_version, doc.host.arch);
        let hint =
            format!("point image.iso at a whole metal-{arch}.iso of Talos {version}, or remove it to download one");
        failure.report(exit, &format!("the ISO {}", path.display()), &hint)
    })
}

fn cached(doc: &Document, schematic: &Schematic, memory: &Memory) -> Cached {
    let id = schematic.id(memory);
    let entry = Entry::new(memory, &id, doc);
    match entry.check(doc) {
        Some(Ok(verified)) => Cached::Good(Found { id, path: entry.path, verified }),
        Some(Err(failure)) => Cached::Bad(entry.path, failure),
        None => Cached::Absent,
    }
}

async fn download(
    doc: &Document,
    schematic: &Schematic,
    memory: &Memory,
    writer: &Writer,
    timeout: Duration,
) -> Result<Found> {
    let factory = Factory::new(doc, timeout)?;
    let id = register(&factory, schematic, memory, writer).await?;
    let received = factory.download(&id, &writer.draft()).await?;

    let mut verified = check::file(&writer.draft(), doc, None).map_err(|failure| factory.refuse(&failure))?;
    let published = factory.published_sha256(&id).await?;
    let found = received.compressed_sha256.unwrap_or_else(|| verified.sha256.clone());
    if let Some(wanted) = published.clone().filter(|hash| *hash != found) {
        return Err(factory.refuse(&Failure::Published { found, wanted }));
    }

    let made = [
        (Check::Https, factory.is_https()),
        (Check::Length, received.length_checked),
        (Check::PublishedSha256, published.is_some()),
    ];
    let checks = made.into_iter().filter_map(|(check, made)| made.then_some(check)).collect();
    let record = Record { sha256: verified.sha256.clone(), checks };
    let entry = Entry::new(memory, &id, doc);
    if let Some(first) = entry.record().filter(|first| first.sha256 != record.sha256) {
        progress::warn(format_args!(
            "the Factory now serves SHA-256 {} for this {}, not {} as before; set image.sha256 to refuse such a change",
            record.sha256,
            doc.image.boot.noun(),
            first.sha256
        ));
    }
    writer.keep(&entry, &record)?;
    verified.checks.extend(record.checks);
    Ok(Found { id, path: entry.path, verified })
}

/// Returns the Factory's ID for the schematic, and remembers what it said. Being a small request, this
/// is also how an absent Factory is told from a slow build.
async fn register(factory: &Factory<'_>, schematic: &Schematic, memory: &Memory, writer: &Writer) -> Result<String> {
    match schematic {
        Schematic::Recipe(recipe) => {
            let id = factory.post(recipe).await?;
            writer.note(&memory.id_file(recipe), &id)?;
            Ok(id)
        }
        Schematic::Id(id) => {
            match (factory.schematic(id).await?, Recipe::well_known(id)) {
                (Some(yaml), _) => writer.note(&memory.recipe_file(id), &yaml)?,
                (None, Some(recipe)) => drop(factory.post(&recipe).await?),
                (None, None) => {}
            }
            Ok(id.clone())
        }
    }
}

/// A local ISO needs no Factory, but nodes pull their installer from one, and it serves only the
/// schematics that it has been given.
async fn register_for_installer(
    doc: &Document,
    schematic: &Schematic,
    memory: &Memory,
    timeout: Duration,
) -> Result<()> {
    let Schematic::Recipe(recipe) = schematic else { return Ok(()) };
    if schematic.known_id(memory).is_some() || Recipe::well_known(&schematic.id(memory)).is_some() {
        return Ok(());
    }
    let registered = async {
        let (writer, factory) = (Writer::lock(memory.folder(), timeout).await?, Factory::new(doc, timeout)?);
        let id = factory.post(recipe).await?;
        factory.check_extensions(&id, recipe.extensions()).await?;
        writer.note(&memory.id_file(recipe), &id)
    };
    match registered.await {
        Err(error) if error.exit != Exit::BadInput => {
            progress::warn(format_args!(
                "nodes can install only if the Factory already knows this schematic ({error})"
            ));
            Ok(())
        }
        outcome => outcome,
    }
}

/// With no Factory to replace it, the reason that the cached ISO is no good is half of the story.
fn with_cache_state(error: Error, doc: &Document, cached: &Cached) -> Error {
    match cached {
        Cached::Bad(path, failure) if error.code == factory::UNREACHABLE => {
            let mut report = failure.report(
                Exit::Failed,
                &format!("the cached {} {}", doc.image.boot.noun(), path.display()),
                &error.hint,
            );
            report.message += &format!("\nto replace it, milner {error}");
            report
        }
        _ => error,
    }
}

fn names(verified: &Verified) -> Vec<String> {
    let mut checks = verified.checks.clone();
    checks.sort();
    checks.iter().map(Check::to_string).collect()
}

fn resolve(doc: &mut Document, Found { id, path, verified }: Found) {
    doc.image.resolved = Some(ResolvedImage {
        boot: doc.image.boot,
        schematic_id: id,
        version: doc.cluster.talos_version.clone(),
        arch: doc.host.arch,
        path,
        checks: names(&verified),
        bytes: verified.bytes,
        sha256: verified.sha256,
        extra: doc.image.resolved.take().map(|earlier| earlier.extra).unwrap_or_default(),
    });
}
