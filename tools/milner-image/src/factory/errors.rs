//! What a Factory's failures mean to the user, and what to do about each.

use milner_factory::{OFFICIAL, Recipe, Schematic, full_name};
use milner_model::{Boot, Code, Error, Image, Spec, names, spec};

use crate::http::{Trouble, one_line};
use crate::route;

/// `task` completes "the Factory did not ...".
pub fn explain(image: &Image, task: &str, trouble: Trouble) -> Error {
    let mut way = image.factory.clone();
    if let Some(proxy) = route::proxy_for(&image.factory) {
        way += &format!(" through the proxy {proxy}");
    }
    let message = format!("the Factory at {way} did not {task}: {trouble}");
    let later = "try again later; meanwhile";
    let (code, advice) = match trouble {
        Trouble::Local(error) => return error,
        Trouble::Connection(_) | Trouble::Dropped(_) | Trouble::Silence(_) => {
            let advice = route::advice(image, &trouble.to_string());
            return Error::failed(
                Code::FactoryUnreachable,
                format!("cannot reach the Image Factory at {way}: {trouble}"),
                format!("{advice}; or {}", way_round(image)),
            );
        }
        Trouble::Cut { .. } => (Code::IsoTruncated, later),
        Trouble::BadRedirect(_) => (Code::FactoryRedirect, "check image.factory; or"),
        Trouble::Status { status, .. } if status.is_client_error() && status != 429 => {
            (Code::FactoryError, "check image.factory and any proxy; or")
        }
        _ => (Code::FactoryError, later),
    };
    Error::failed(code, message, format!("{advice} {}", way_round(image)))
}

pub fn not_a_factory(image: &Image, expected: &str) -> Error {
    Error::failed(
        Code::FactoryError,
        format!(
            "{} did not answer with {expected}, as an Image Factory would",
            image.factory
        ),
        format!("check image.factory and any proxy; or {}", way_round(image)),
    )
}

/// What to do without a Factory.
fn way_round(image: &Image) -> String {
    let first = match image.boot {
        Boot::Iso => "",
        Boot::Disk => "remove `[image] boot` and ",
    };
    format!(
        "{first}set `[image] iso` to a Talos ISO that you already have, or run `just demo`, which needs no Factory"
    )
}

pub fn refused_schematic(image: &Image, recipe: &Recipe, trouble: &Trouble) -> Error {
    let refusal = match (&image.schematic, &recipe.unknown) {
        (Some(spec::Schematic::File(file)), Some(key)) => {
            format!("{}\nthe Factory refuses it", key.in_file(file))
        }
        (Some(spec::Schematic::File(file)), None) => {
            format!("the Factory refuses {}", file.display())
        }
        _ => "the Factory refuses the schematic".into(),
    };
    Error::input(
        Code::BadSchematic,
        format!("{refusal}: {trouble}"),
        "correct the file that image.schematic names",
    )
}

/// For the image of the schematic `id`.
pub fn not_delivered(image: &Image, id: &str, trouble: Trouble) -> Error {
    let noun = image.boot.noun();
    let message = format!(
        "the Factory at {} has no such {noun}: {trouble}",
        image.factory
    );
    match trouble.status() {
        Some((400, _)) => {
            Error::input(Code::BadSchematic, message, "correct [image] in the config")
        }
        Some((404, text)) if text.contains(id) => Error::input(
            Code::UnknownSchematic,
            message,
            "an ID works only on a Factory that was given that schematic; name its file, or list image.extensions",
        ),
        Some((404, _)) => unknown_version(message),
        _ => explain(image, &format!("deliver the {noun}"), trouble),
    }
}

pub fn unknown_version(message: String) -> Error {
    Error::input(
        Code::UnknownVersion,
        message,
        "set cluster.talos_version to one that `milner-image versions` lists",
    )
}

/// The name in `official extension "NAME" is not available`.
pub fn refused_extension(trouble: &Trouble) -> Option<&str> {
    let (400, text) = trouble.status()? else {
        return None;
    };
    let (_, rest) = text.split_once("extension \"")?;
    rest.split('"').next()
}

pub fn unknown_extension(spec: &Spec, name: &str, offered: &[String]) -> Error {
    let version = &spec.cluster.talos_version;
    let mut message = format!("the Factory has no extension {name} for Talos {version}");
    if let Some(place) = place_of_extension(spec, name) {
        message = format!("{place}: {message}");
    }
    let offered = offered.iter().map(|name| name.trim_start_matches(OFFICIAL));
    if let Some(real) = names::nearest(name.trim_start_matches(OFFICIAL), offered) {
        message += &format!("; did you mean {}?", full_name(&one_line(real)));
    }
    Error::input(
        Code::UnknownExtension,
        message,
        "correct the name; `milner-image extensions --table` lists them",
    )
}

fn place_of_extension(spec: &Spec, name: &str) -> Option<String> {
    let image = &spec.image;
    if let Some(spec::Schematic::File(file)) = &image.schematic
        && let Ok(Schematic::Recipe(recipe)) = Schematic::of(image)
    {
        return Some(format!("{}:{}", file.display(), recipe.line_of(name)?));
    }
    let typed = image
        .extensions
        .iter()
        .find(|typed| full_name(typed) == name)?;
    milner_config::place_of_entry(spec, "image.extensions", typed)
}
