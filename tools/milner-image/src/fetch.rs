//! `fetch` and `verify`: finding an ISO or a disk image that passes the checks, and adding it to the document.

use std::path::{Path, PathBuf};
use std::time::Duration;

use milner_cli::{Output, RecordChange, progress};
use milner_factory::{Recipe, Schematic};
use milner_model::{
    Action, Change, Code, Document, Error, Exit, ResolvedImage, Resource, Result, Spec,
};

use crate::cache::{Entry, Record, Writer};
use crate::check::{self, Check, Failure, Verified};
use crate::factory::Factory;
use crate::wanted::Wanted;

enum Cached {
    Good(ResolvedImage),
    /// With the words that name the file.
    Bad(String, Failure),
    Absent,
}

pub async fn fetch(mut doc: Document, timeout: Duration) -> Result<Output> {
    let wanted = Wanted::of(&doc.spec)?;
    let image = if let Some(path) = &wanted.image.iso {
        let verified = check_local(path, &wanted, Exit::BadInput)?;
        match register_for_installer(&doc.spec, &wanted, timeout).await {
            Err(error) if error.exit != Exit::BadInput => progress::warn(format_args!(
                "nodes can install only if the Factory already knows this schematic ({error})"
            )),
            outcome => outcome?,
        }
        resolved(&wanted, wanted.id(), path.clone(), verified)
    } else if let Cached::Good(image) = cached(&wanted) {
        image
    } else {
        let (image, change) = fill_cache(&doc.spec, &wanted, timeout).await?;
        if let Some(change) = change {
            doc.did(change);
        }
        image
    };
    doc.see_image(Some(image));
    Output::json(&doc)
}

pub fn verify(mut doc: Document) -> Result<Output> {
    let wanted = Wanted::of(&doc.spec)?;
    let image = match &wanted.image.iso {
        Some(path) => {
            let verified = check_local(path, &wanted, Exit::CheckFound)?;
            resolved(&wanted, wanted.id(), path.clone(), verified)
        }
        None => check_cached(&wanted)?,
    };
    progress::say(format_args!(
        "{} passed: {}",
        image.path.display(),
        image.checks.join(", ")
    ));
    doc.see_image(Some(image));
    Output::json(&doc)
}

fn check_local(path: &Path, wanted: &Wanted, exit: Exit) -> Result<Verified> {
    let Wanted { version, arch, .. } = wanted;
    let hint = format!(
        "point image.iso at a whole metal-{arch}.iso of Talos {version}, or remove it to download one"
    );
    let what = format!("the ISO {}", path.display());
    check::file(path, wanted, None).map_err(|failure| failure.report(exit, &what, &hint))
}

fn check_cached(wanted: &Wanted) -> Result<ResolvedImage> {
    let Wanted {
        boot,
        version,
        arch,
        ..
    } = wanted;
    match cached(wanted) {
        Cached::Good(image) => Ok(image),
        Cached::Bad(what, failure) => Err(failure.report(
            Exit::CheckFound,
            &what,
            "`milner-image fetch` downloads it again",
        )),
        Cached::Absent => Err(Error::new(
            Exit::CheckFound,
            Code::IsoMissing,
            format!(
                "the cache has no {} of Talos {version} for {arch} with this schematic",
                boot.noun()
            ),
            "`milner-image fetch` downloads it",
        )),
    }
}

fn cached(wanted: &Wanted) -> Cached {
    let id = wanted.id();
    let entry = Entry::new(wanted, &id);
    let record = match entry.record() {
        Some(record) if entry.path.exists() => record,
        _ => return Cached::Absent,
    };
    match check::file(&entry.path, wanted, Some(&record.sha256)) {
        Ok(mut verified) => {
            verified.checks.extend(record.checks);
            Cached::Good(resolved(wanted, id, entry.path, verified))
        }
        Err(failure) => {
            let what = format!("the cached {} {}", wanted.boot.noun(), entry.path.display());
            Cached::Bad(what, failure)
        }
    }
}

/// Downloads the image, unless whoever held the lock has fetched this very one.
async fn fill_cache(
    spec: &Spec,
    wanted: &Wanted<'_>,
    timeout: Duration,
) -> Result<(ResolvedImage, Option<Change>)> {
    let writer = Writer::lock(wanted.memory.folder(), timeout).await?;
    let bad = match cached(wanted) {
        Cached::Good(image) => return Ok((image, None)),
        Cached::Bad(what, failure) => Some((what, failure)),
        Cached::Absent => None,
    };
    let factory = Factory::new(spec, timeout)?;
    let image = match (download(&factory, wanted, &writer).await, &bad) {
        // With no Factory to replace it, the reason that the cached one is no good is half of the story.
        (Err(error), Some((what, failure))) if error.code == Code::FactoryUnreachable => {
            let mut report = failure.report(Exit::Failed, what, &error.hint);
            report.message += &format!("\nto replace it, milner {error}");
            return Err(report);
        }
        (outcome, _) => outcome?,
    };
    let mut note = format!("checked: {}", image.checks.join(", "));
    if let Some((_, failure)) = bad {
        note += &format!("; replaces the cached one, as {failure}");
    }
    let name = format!("talos-{}-{}", image.version, image.arch);
    let change = Change::new(Action::Download, Resource::Image, name).note(note);
    Ok((image, Some(change)))
}

async fn download(
    factory: &Factory<'_>,
    wanted: &Wanted<'_>,
    writer: &Writer,
) -> Result<ResolvedImage> {
    let id = register(factory, wanted, writer).await?;
    let received = factory.download(&id, &writer.draft).await?;
    let mut verified =
        check::file(&writer.draft, wanted, None).map_err(|failure| factory.refuse(&failure))?;

    let mut record = Record {
        sha256: verified.sha256.clone(),
        checks: Vec::new(),
    };
    if factory.is_https() {
        record.checks.push(Check::Https);
    }
    if received.length_checked {
        record.checks.push(Check::Length);
    }
    if let Some(published) = factory.published_sha256(&id).await? {
        let found = received.compressed_sha256.unwrap_or(record.sha256.clone());
        if found != published {
            return Err(factory.refuse(&Failure::Published {
                found,
                wanted: published,
            }));
        }
        record.checks.push(Check::PublishedSha256);
    }

    let entry = Entry::new(wanted, &id);
    if let Some(earlier) = entry.record()
        && earlier.sha256 != record.sha256
    {
        progress::warn(format_args!(
            "the Factory now serves SHA-256 {} for this {}, not {} as before; set image.sha256 to refuse such a change",
            record.sha256,
            wanted.boot.noun(),
            earlier.sha256
        ));
    }
    writer.keep(&entry, &record)?;
    verified.checks.extend(record.checks);
    Ok(resolved(wanted, id, entry.path, verified))
}

/// Returns the Factory's ID for the schematic, and remembers what it said. Being a small request, this
/// is also how an absent Factory is told from a slow build.
async fn register(factory: &Factory<'_>, wanted: &Wanted<'_>, writer: &Writer) -> Result<String> {
    match &wanted.schematic {
        Schematic::Recipe(recipe) => {
            let id = factory.post(recipe).await?;
            writer.note(&wanted.memory.id_file(recipe), &id)?;
            Ok(id)
        }
        Schematic::Id(id) => {
            if let Some(yaml) = factory.schematic(id).await? {
                writer.note(&wanted.memory.recipe_file(id), &yaml)?;
            } else if let Some(recipe) = Recipe::well_known(id) {
                factory.post(&recipe).await?;
            }
            Ok(id.clone())
        }
    }
}

/// A local ISO needs no Factory, but nodes pull their installer from one, and it serves only the
/// schematics that it has been given.
async fn register_for_installer(spec: &Spec, wanted: &Wanted<'_>, timeout: Duration) -> Result<()> {
    let Wanted {
        schematic, memory, ..
    } = wanted;
    let Schematic::Recipe(recipe) = schematic else {
        return Ok(());
    };
    if schematic.known_id(memory).is_some() || Recipe::well_known(&wanted.id()).is_some() {
        return Ok(());
    }
    let writer = Writer::lock(memory.folder(), timeout).await?;
    let factory = Factory::new(spec, timeout)?;
    let id = factory.post(recipe).await?;
    factory.check_extensions(&id, recipe.extensions()).await?;
    writer.note(&memory.id_file(recipe), &id)
}

fn resolved(wanted: &Wanted, id: String, path: PathBuf, verified: Verified) -> ResolvedImage {
    ResolvedImage {
        boot: wanted.boot,
        schematic_id: id,
        version: wanted.version.clone(),
        arch: wanted.arch,
        path,
        checks: verified.names(),
        bytes: verified.bytes,
        sha256: verified.sha256,
    }
}
