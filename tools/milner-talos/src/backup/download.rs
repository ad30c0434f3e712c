//! Holds a snapshot of etcd until its size is known.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::iter;
use std::path::Path;

use age::pq;
use age::stream::StreamWriter;
use milner_backup::archive::snapshot::{Checked, Summary};
use milner_model::{Code, Error, Result};
use milner_talos_api::talos::Client;

/// A whole snapshot in a file that has no name, under a key that is only in memory.
///
/// tar wants a member's size first, and etcd does not tell it.
pub struct Download {
    file: File,
    key: pq::Identity,
    pub summary: Summary,
}

impl Download {
    pub async fn take(client: &Client, folder: &Path) -> Result<Self> {
        let unwritable = |cause: io::Error| Error::io("write to", folder, cause);
        let key = pq::Identity::generate();
        let mut sink = Checked::new(encrypted_file(folder, &key).map_err(unwritable)?);
        let mut snapshot = client.etcd_snapshot().await?;
        while let Some(chunk) = snapshot.next().await? {
            sink.write_all(&chunk).map_err(unwritable)?;
        }
        let Some((sink, summary)) = sink.finish() else {
            let message = "the snapshot of etcd does not match its own hash: it was cut short or damaged on the way";
            let hint = "no archive was written or deleted; run `just backup` again";
            return Err(Error::failed(Code::BadSnapshot, message, hint));
        };
        let file = sink
            .finish()
            .and_then(|file| Ok(file.into_inner()?))
            .map_err(unwritable)?;
        Ok(Self { file, key, summary })
    }

    pub fn into_reader(mut self) -> io::Result<impl Read> {
        self.file.rewind()?;
        let decryptor =
            age::Decryptor::new_buffered(BufReader::new(self.file)).map_err(io::Error::other)?;
        decryptor
            .decrypt(iter::once(&self.key as _))
            .map_err(io::Error::other)
    }
}

fn encrypted_file(folder: &Path, key: &pq::Identity) -> io::Result<StreamWriter<BufWriter<File>>> {
    let file = BufWriter::new(tempfile::tempfile_in(folder)?);
    let encryptor = age::Encryptor::with_recipients(iter::once(&key.to_public() as _));
    encryptor.map_err(io::Error::other)?.wrap_output(file)
}
