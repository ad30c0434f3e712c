//! Fetches, verifies and caches the images of `[vms]`.

mod header;
mod sums;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use milner_cli::RecordChange;
use milner_model::spec::{Checksum, CloudImage, ImageSource};
use milner_model::vms::FetchedImage;
use milner_model::{Action, Change, Code, Document, Error, Resource, Result};
use milner_plan::files::cloud_images;
use sha2::{Digest, Sha256, Sha512};

use crate::cache::{self, Writer};
use crate::http::Http;

/// An image is at `<ID>/<SHA-256>` below it.
pub fn cache_folder() -> Result<PathBuf> {
    Ok(milner_files::cache_dir()?.join("cloud-images/v1"))
}

pub async fn fetch_all(doc: &mut Document, timeout: Duration) -> Result<()> {
    let spec = doc.spec.clone();
    let mut fetched = Vec::<FetchedImage>::new();
    for vm in &spec.vms {
        let Some(system) = vm.cloud_init() else {
            continue;
        };
        if fetched.iter().all(|it| it.id != system.image.id) {
            let http = Http::new("the image's server", &spec.image, timeout)?;
            let job = Job {
                group: &system.group,
                image: &system.image,
                http,
            };
            fetched.push(job.fetch(doc).await?);
        }
        for image in fetched.iter().filter(|it| it.id == system.image.id) {
            cloud_images::check_size(vm, image.size)?;
        }
    }
    doc.see_cloud_images(fetched);
    Ok(())
}

struct Job<'a> {
    group: &'a str,
    image: &'a CloudImage,
    http: Http,
}

impl Job<'_> {
    async fn fetch(&self, doc: &mut Document) -> Result<FetchedImage> {
        let source = &self.image.source;
        let url = match source {
            ImageSource::File(path) => return self.verify(path, self.expected_sum().await?),
            ImageSource::Url(url) => url,
        };
        let folder = cache_folder()?.join(&self.image.id);
        let writer = Writer::lock(&folder, self.http.timeout).await?;
        if let Some(cached) = self.cached(&folder) {
            return Ok(cached);
        }

        let expected = self.expected_sum().await?;
        let label = format!("downloading the image of {}", self.group);
        let download = self.http.download_file(url, &writer.draft, &label).await;
        download.map_err(|trouble| {
            self.refusal(trouble, "check that URL, and that this machine reaches it")
        })?;
        let image = self.verify(&writer.draft, expected)?;
        let path = folder.join(&image.sha256);
        writer
            .move_draft(&path)
            .map_err(|cause| cache::unwritable(&path, &cause))?;
        doc.did(
            Change::new(Action::Download, Resource::Image, source)
                .note(format!("SHA-256 {}", image.sha256)),
        );
        Ok(FetchedImage { path, ..image })
    }

    /// A file gets its name only once it is verified, and must still have that sum.
    fn cached(&self, folder: &Path) -> Option<FetchedImage> {
        let mut files = fs::read_dir(folder).ok()?.flatten();
        files.find_map(|file| {
            self.verify(&file.path(), Some(file.file_name().into_string().ok()?))
                .ok()
        })
    }

    async fn expected_sum(&self) -> Result<Option<String>> {
        let url = match &self.image.checksum {
            None => return Ok(None),
            Some(Checksum::Sum(hash)) => return Ok(Some(hash.clone())),
            Some(Checksum::List(url)) => url,
        };
        let hint = "give `sha256` the URL of the list that is published beside the image, or the sum itself";
        let list = self.http.get(url).await;
        let list = list.map_err(|trouble| {
            self.refusal(
                format!("its list of sums cannot be fetched: {trouble}"),
                hint,
            )
        })?;
        let source = self.image.source.to_string();
        let name = source.rsplit('/').next().unwrap_or_default();
        match sums::find(&list, name) {
            None => Err(self.refusal(format!("its list of sums has none for {name}"), hint)),
            found => Ok(found),
        }
    }

    fn verify(&self, path: &Path, expected: Option<String>) -> Result<FetchedImage> {
        let unreadable = |cause| self.refusal(cause, "check that file");
        let sha256 = sum::<Sha256>(path).map_err(unreadable)?;
        if let Some(expected) = expected {
            let found = if expected.len() == sha256.len() {
                sha256.clone()
            } else {
                sum::<Sha512>(path).map_err(unreadable)?
            };
            if found != expected {
                let hint =
                    "check `sha256`; if the publisher has replaced the image, take the new sum";
                return Err(self.refusal(format!("its sum is {found}, and not {expected}"), hint));
            }
        }
        let bytes = path.metadata().map_err(unreadable)?.len();
        let mut start = Vec::new();
        File::open(path)
            .and_then(|file| file.take(header::LENGTH).read_to_end(&mut start))
            .map_err(unreadable)?;
        let (format, size) = header::read(&start, bytes).map_err(|why| {
            self.refusal(why, "give the publisher's qcow2 file; `qemu-img convert -O qcow2` makes one of an image that you trust")
        })?;
        Ok(FetchedImage {
            id: self.image.id.clone(),
            path: path.into(),
            bytes,
            sha256,
            format,
            size,
        })
    }

    fn refusal(&self, why: impl std::fmt::Display, hint: &str) -> Error {
        let message = format!(
            "cannot use {}, the image of [vms.{}]: {why}",
            self.image.source, self.group
        );
        Error::failed(Code::BadCloudImage, message, hint)
    }
}

fn sum<D: Digest>(path: &Path) -> io::Result<String> {
    let (mut file, mut hash, mut chunk) = (File::open(path)?, D::new(), vec![0; 1 << 20]);
    loop {
        match file.read(&mut chunk)? {
            0 => return Ok(hex::encode(hash.finalize())),
            count => hash.update(&chunk[..count]),
        }
    }
}
