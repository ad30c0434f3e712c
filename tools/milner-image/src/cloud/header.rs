//! What the first sector of a cloud image says of it.

use milner_model::Size;
use milner_model::vms::Format;

pub const LENGTH: u64 = 512;
const QCOW2: &[u8] = b"QFI\xfb";
/// A disk with a GPT has it too.
const END_OF_MBR: &[u8] = b"\x55\xaa";
/// Among the incompatible features of a qcow2.
const EXTERNAL_DATA_FILE: u64 = 1 << 2;

/// The format and the size of the disk, or else why it is refused.
///
/// QEMU would open any file of the host that an image names, and show it to the guest.
pub fn read(start: &[u8], bytes: u64) -> Result<(Format, Size), &'static str> {
    let is_whole = start.len() as u64 == LENGTH;
    if !is_whole || !start.starts_with(QCOW2) {
        return if is_whole && start.ends_with(END_OF_MBR) {
            Ok((Format::Raw, Size(bytes)))
        } else {
            Err("it is neither a qcow2 file nor a raw disk with partitions; it may be compressed")
        };
    }
    let number = |at: usize, length: usize| {
        start[at..at + length]
            .iter()
            .fold(0, |sum, byte| sum << 8 | u64::from(*byte))
    };
    let (version, backing_file, size, encryption) =
        (number(4, 4), number(8, 8), number(24, 8), number(32, 4));
    if backing_file != 0 {
        Err("it names a backing file of its own")
    } else if version >= 3 && number(72, 8) & EXTERNAL_DATA_FILE != 0 {
        Err("it names a data file of its own")
    } else if version < 2 || encryption != 0 {
        Err("it is encrypted, or of the format before qcow2")
    } else {
        Ok((Format::Qcow2, Size(size)))
    }
}
