//! `fetch` and `verify`: finding an ISO or a disk image that passes the checks, and adding it to the document.

use std::path::Path;
use std::time::Duration;

use milner_cli::{Output, RecordChange, progress};
use milner_factory::{Recipe, Schematic};
use milner_model::{Action, Change, Code, Document, Error, Exit, ResolvedImage, Resource, Result};

use crate::cache::{Entry, Record, Writer};
use crate::check::{self, Check};
use crate::factory::Factory;
use crate::flaw::Flaw;
use crate::wanted::Wanted;

pub async fn fetch(mut doc: Document, timeout: Duration) -> Result<Output> {
    let mut images = Vec::new();
    for wanted in Wanted::all(&doc.spec.clone())? {
        images.push(fetch_one(&mut doc, wanted, timeout).await?);
    }
    doc.see_images(images);
    crate::cloud::fetch_all(&mut doc, timeout).await?;
    Output::json(&doc)
}

async fn fetch_one(
    doc: &mut Document,
    wanted: Wanted<'_>,
    timeout: Duration,
) -> Result<ResolvedImage> {
    let image = if let Some(path) = &wanted.image.iso {
        let mut image = local(path, &wanted, Exit::BadInput)?;
        match register_for_installer(&wanted, timeout).await {
            Err(error) if error.exit != Exit::BadInput => progress::warn(format_args!(
                "nodes can install only if the Factory already knows this schematic ({error})"
            )),
            outcome => outcome?,
        }
        image.schematic_id = wanted.id();
        image
    } else if let Some(Ok(image)) = cached(&wanted) {
        image
    } else {
        let (image, change) = fill_cache(&wanted, timeout).await?;
        if let Some(change) = change {
            doc.did(change);
        }
        image
    };
    Ok(image)
}

pub fn verify(mut doc: Document) -> Result<Output> {
    let images = Wanted::all(&doc.spec)?.into_iter().map(verify_one);
    doc.see_images(images.collect::<Result<_>>()?);
    Output::json(&doc)
}

fn verify_one(wanted: Wanted) -> Result<ResolvedImage> {
    let image = if let Some(path) = &wanted.image.iso {
        local(path, &wanted, Exit::CheckFound)?
    } else if let Some(checked) = cached(&wanted) {
        let hint = "`milner-image fetch` downloads it again";
        checked.map_err(|flaw| flaw.report(Exit::CheckFound, &in_cache(&wanted), hint))?
    } else {
        let (noun, version, arch) = (wanted.boot.noun(), wanted.version, wanted.arch);
        return Err(Error::new(
            Exit::CheckFound,
            Code::IsoMissing,
            format!("the cache has no {noun} of Talos {version} for {arch} with this schematic"),
            "`milner-image fetch` downloads it",
        ));
    };
    let (path, checks) = (image.path.display(), image.checks.join(", "));
    progress::say(format_args!("{path} passed: {checks}"));
    Ok(image)
}

fn local(path: &Path, wanted: &Wanted, exit: Exit) -> Result<ResolvedImage> {
    let Wanted { version, arch, .. } = wanted;
    let hint = format!(
        "point image.iso at a whole metal-{arch}.iso of Talos {version}, or remove it to download one"
    );
    match check::file(path, wanted, None) {
        Ok(verified) => Ok(verified.at(path, wanted)),
        Err(flaw) => Err(flaw.report(exit, &format!("the ISO {}", path.display()), &hint)),
    }
}

/// `None` if the cache does not have it.
fn cached(wanted: &Wanted) -> Option<Result<ResolvedImage, Flaw>> {
    let entry = Entry::of(wanted);
    let record = entry.record().filter(|_| entry.path.exists())?;
    let checked = check::file(&entry.path, wanted, Some(&record));
    Some(checked.map(|verified| verified.at(&entry.path, wanted)))
}

fn in_cache(wanted: &Wanted) -> String {
    let path = Entry::of(wanted).path;
    format!("the cached {} {}", wanted.boot.noun(), path.display())
}

/// Downloads the image, unless whoever held the lock has fetched this very one.
async fn fill_cache(
    wanted: &Wanted<'_>,
    timeout: Duration,
) -> Result<(ResolvedImage, Option<Change>)> {
    let writer = Writer::lock(wanted.memory.folder(), timeout).await?;
    let flaw = match cached(wanted) {
        Some(Ok(image)) => return Ok((image, None)),
        other => other.and_then(Result::err),
    };
    let image = match (download(wanted, &writer, timeout).await, &flaw) {
        // With no Factory to replace it, the reason that the cached one is no good is half of the story.
        (Err(error), Some(flaw)) if error.code == Code::FactoryUnreachable => {
            let mut report = flaw.report(Exit::Failed, &in_cache(wanted), &error.hint);
            report.message += &format!("\nto replace it, milner {error}");
            return Err(report);
        }
        (outcome, _) => outcome?,
    };
    let mut note = format!("checked: {}", image.checks.join(", "));
    if let Some(flaw) = flaw {
        note += &format!("; replaces the cached one, as {}", flaw.why);
    }
    let name = format!("talos-{}-{}", image.version, image.arch);
    let change = Change::new(Action::Download, Resource::Image, name).note(note);
    Ok((image, Some(change)))
}

async fn download(
    wanted: &Wanted<'_>,
    writer: &Writer,
    timeout: Duration,
) -> Result<ResolvedImage> {
    let factory = Factory::new(wanted.spec, timeout)?.for_arch(wanted.arch);
    register(&factory, wanted, writer).await?;
    let id = wanted.id();
    let received = factory.download(&id, &writer.draft).await?;
    let checked = check::file(&writer.draft, wanted, None);
    let mut verified = checked.map_err(|flaw| factory.refuse(&flaw))?;

    let mut record = Record {
        sha256: verified.sha256.clone(),
        checks: received.checks,
    };
    if let Some(published) = factory.published_sha256(&id).await {
        let found = received.compressed_sha256.unwrap_or(record.sha256.clone());
        if found != published {
            let why = format!("its SHA-256 is {found}, but the Factory publishes {published}");
            return Err(factory.refuse(&Flaw::new(Code::IsoChecksum, why)));
        }
        record.checks.push(Check::PublishedSha256);
    }

    let entry = Entry::of(wanted);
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
    Ok(verified.at(&entry.path, wanted))
}

/// Remembers what the Factory says of the schematic, which settles its ID. Being a small request, this
/// is also how an absent Factory is told from a slow build.
async fn register(factory: &Factory<'_>, wanted: &Wanted<'_>, writer: &Writer) -> Result<()> {
    match &wanted.schematic {
        Schematic::Recipe(recipe) => {
            let id = factory.post(recipe).await?;
            writer.note(&wanted.memory.id_file(recipe), &id)?;
        }
        Schematic::Id(id) => {
            if let Some(yaml) = factory.schematic(id).await? {
                writer.note(&wanted.memory.recipe_file(id), &yaml)?;
            } else if let Some(recipe) = Recipe::well_known(id) {
                factory.post(&recipe).await?;
            }
        }
    }
    Ok(())
}

/// A local ISO needs no Factory, but nodes pull their installer from one, and it serves only the
/// schematics that it has been given.
async fn register_for_installer(wanted: &Wanted<'_>, timeout: Duration) -> Result<()> {
    let memory = &wanted.memory;
    let Schematic::Recipe(recipe) = &wanted.schematic else {
        return Ok(());
    };
    if wanted.schematic.known_id(memory).is_some() || Recipe::well_known(&wanted.id()).is_some() {
        return Ok(());
    }
    let writer = Writer::lock(memory.folder(), timeout).await?;
    let factory = Factory::new(wanted.spec, timeout)?.for_arch(wanted.arch);
    let id = factory.post(recipe).await?;
    factory.check_extensions(&id, recipe.extensions()).await?;
    writer.note(&memory.id_file(recipe), &id)
}
