//! What a Factory's failures mean to the user, and what to do about each.

use milner_factory::{OFFICIAL, Recipe, Schematic, full_name};
use milner_model::{Boot, Code, Error, Exit, names, spec};

use super::Factory;
use crate::flaw::Flaw;
use crate::http::{Trouble, one_line};
use crate::route;

pub const ANOTHER_VERSION: &str =
    "set cluster.talos_version to one that `milner-image versions` lists";

impl Factory<'_> {
    /// For the last request. `task` completes "the Factory did not ...".
    pub(super) fn explain(&self, task: &str, trouble: Trouble) -> Error {
        let redirect = self.http.redirected_to();
        let way = route::describe(self.url, redirect.as_deref());
        let mut message = format!("the Factory at {way} did not {task}: {trouble}");
        let later = "try again later".to_owned();
        let (code, advice) = match trouble {
            Trouble::Local(error) => return error,
            Trouble::Connection(_) | Trouble::Silence(_) => {
                message = format!("cannot reach the Image Factory at {way}: {trouble}");
                let advice = route::advice(self.image, redirect.as_deref(), &trouble.to_string());
                (Code::FactoryUnreachable, advice)
            }
            Trouble::Cut { .. } => (Code::IsoTruncated, later),
            Trouble::BadRedirect(_) => (Code::FactoryRedirect, "check image.factory".into()),
            Trouble::Status { status, .. } if status.is_client_error() && status != 429 => (
                Code::FactoryError,
                "check image.factory and any proxy".into(),
            ),
            _ => (Code::FactoryError, later),
        };
        self.failed(code, message, &advice)
    }

    pub(super) fn not_a_factory(&self, expected: &str) -> Error {
        let way = route::describe(self.url, self.http.redirected_to().as_deref());
        let message = format!("{way} did not answer with {expected}, as an Image Factory would");
        self.failed(
            Code::FactoryError,
            message,
            "check image.factory and any proxy",
        )
    }

    /// Adds what to do without a Factory.
    fn failed(&self, code: Code, message: String, advice: &str) -> Error {
        let first = match self.image.boot {
            Boot::Iso => "",
            Boot::Disk => "remove `[image] boot` and ",
        };
        let hint = format!(
            "{advice}; or {first}set `[image] iso` to a Talos ISO that you already have, or run `just demo`, which needs no Factory"
        );
        Error::failed(code, message, hint)
    }

    /// For a download that fails a check.
    pub fn refuse(&self, flaw: &Flaw) -> Error {
        let what = format!("the {} from {}", self.image.boot.noun(), self.url);
        let hint = match self.image.boot {
            Boot::Iso => "it was not kept; try again, or set `[image] iso` to a good one",
            Boot::Disk => "it was not kept; try again, or set `[image] boot = \"iso\"`",
        };
        flaw.report(Exit::Failed, &what, hint)
    }

    pub(super) fn refused_schematic(&self, recipe: &Recipe, trouble: &Trouble) -> Error {
        let refusal = match (&self.image.schematic, &recipe.unknown) {
            (Some(spec::Schematic::File(file)), Some(key)) => {
                format!("{}\nthe Factory refuses it", key.in_file(file))
            }
            (Some(spec::Schematic::File(file)), None) => {
                format!("the Factory refuses {}", file.display())
            }
            _ => "the Factory refuses the schematic".into(),
        };
        let hint = "correct the file that image.schematic names";
        Error::input(Code::BadSchematic, format!("{refusal}: {trouble}"), hint)
    }

    /// For the image of the schematic `id`.
    pub(super) fn not_delivered(&self, id: &str, trouble: Trouble) -> Error {
        let (url, noun) = (self.url, self.image.boot.noun());
        let is_building = self.http.redirected_to().is_none();
        let (code, hint) = match (&trouble, trouble.status()) {
            (Trouble::Compression(cause), _) => return self.refuse(&Flaw::compression(cause)),
            (Trouble::Silence(waited), _) if is_building && *waited == self.http.timeout => {
                return Error::failed(
                    Code::FactoryTimeout,
                    format!("the Factory at {url} has not built the {noun} after {waited:?}"),
                    "the build goes on, so run this again to join it, or raise MILNER_TIMEOUT",
                );
            }
            (_, Some((400, _))) => (Code::BadSchematic, "correct [image] in the config"),
            (_, Some((404, text))) if text.contains(id) => (
                Code::UnknownSchematic,
                "an ID works only on a Factory that was given that schematic; name its file, or list image.extensions",
            ),
            (_, Some((404, _))) => (Code::UnknownVersion, ANOTHER_VERSION),
            _ => return self.explain(&format!("deliver the {noun}"), trouble),
        };
        let message = format!("the Factory at {url} has no such {noun}: {trouble}");
        Error::input(code, message, hint)
    }

    pub(super) fn unknown_extension(&self, name: &str, offered: &[String]) -> Error {
        let version = &self.spec.cluster.talos_version;
        let mut message = format!("the Factory has no extension {name} for Talos {version}");
        if let Some(place) = self.place_of_extension(name) {
            message = format!("{place}: {message}");
        }
        let offered = offered.iter().map(|name| name.trim_start_matches(OFFICIAL));
        if let Some(real) = names::nearest(name.trim_start_matches(OFFICIAL), offered) {
            message += &format!("; did you mean {}?", full_name(&one_line(real)));
        }
        let hint = "correct the name; `milner-image extensions --table` lists them";
        Error::input(Code::UnknownExtension, message, hint)
    }

    fn place_of_extension(&self, name: &str) -> Option<String> {
        if let Some(spec::Schematic::File(file)) = &self.image.schematic
            && let Ok(Schematic::Recipe(recipe)) = Schematic::of(self.image)
        {
            return Some(format!("{}:{}", file.display(), recipe.line_of(name)?));
        }
        let mut all = self.image.extensions.iter();
        let typed = all.find(|typed| full_name(typed) == name)?;
        milner_config::place_of_entry(self.spec, "image.extensions", typed)
    }
}

/// The name in `official extension "NAME" is not available`.
pub fn refused_extension(trouble: &Trouble) -> Option<&str> {
    let (400, text) = trouble.status()? else {
        return None;
    };
    let (_, rest) = text.split_once("extension \"")?;
    rest.split('"').next()
}
