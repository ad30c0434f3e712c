//! Writes a small ISO 9660 (ECMA-119) with the label and the EFI tree of a Talos ISO.

use std::io;
use std::ops::Range;

const SECTOR: usize = 2048;
/// The primary volume descriptor.
pub const DESCRIPTOR: Range<usize> = 16 * SECTOR..17 * SECTOR;

// The first sector of each part of the image.
const TERMINATOR: u32 = 17;
const PATHS_LITTLE: u32 = 18;
const PATHS_BIG: u32 = 19;
const ROOT: u32 = 20;
const EFI: u32 = 21;
const BOOT: u32 = 22;
const LINUX: u32 = 23;
const LOADER: u32 = 24;
const KERNEL: u32 = 25;
const END: u32 = 128;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Arch {
    Amd64,
    Arm64,
}

impl Arch {
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::Amd64 => Self::Arm64,
            Self::Arm64 => Self::Amd64,
        }
    }
}

pub fn make(arch: Arch, version: &str, schematic: &str) -> Vec<u8> {
    let mut image = vec![0; END as usize * SECTOR];
    let mut put = |sector: u32, bytes: &[u8]| {
        image[sector as usize * SECTOR..][..bytes.len()].copy_from_slice(bytes);
    };
    let loader = match arch {
        Arch::Amd64 => "BOOTX64.EFI;1",
        Arch::Arm64 => "BOOTAA64.EFI;1",
    };
    let kernel = format!("TALOS_{}.EFI;1", identifier(version));
    // Rock Ridge carries the real name, as in an ISO made by xorriso.
    let real_name = format!("Talos-{version}.efi");
    let kernel_size = (END - KERNEL) as usize * SECTOR;
    let directories = [
        (ROOT, ROOT, vec![directory(b"EFI", EFI, "EFI")]),
        (
            EFI,
            ROOT,
            vec![
                directory(b"BOOT", BOOT, "BOOT"),
                directory(b"LINUX", LINUX, "Linux"),
            ],
        ),
        (
            BOOT,
            EFI,
            vec![file(loader, LOADER, SECTOR, loader.trim_end_matches(";1"))],
        ),
        (
            LINUX,
            EFI,
            vec![file(&kernel, KERNEL, kernel_size, &real_name)],
        ),
    ];
    for (sector, parent, entries) in directories {
        let rock_ridge: &[u8] = if sector == ROOT {
            b"SP\x07\x01\xbe\xef\0ER\x12\x01\x0a\0\0\x01RRIP_1991A"
        } else {
            b""
        };
        let own = record(&[0], sector, SECTOR, true, rock_ridge);
        put(
            sector,
            &[
                own,
                record(&[1], parent, SECTOR, true, b""),
                entries.concat(),
            ]
            .concat(),
        );
    }
    let paths = path_table(false);
    put(16, &descriptor(version, paths.len() as u32));
    put(TERMINATOR, b"\xffCD001\x01");
    put(PATHS_LITTLE, &paths);
    put(PATHS_BIG, &path_table(true));
    put(LOADER, b"MZ");
    let filling = format!("MZ {version} {} {schematic}\n", arch.name());
    put(
        KERNEL,
        &filling
            .bytes()
            .cycle()
            .take(kernel_size)
            .collect::<Vec<_>>(),
    );
    image
}

/// Gives an existing ISO the volume ID of a Talos version.
pub fn relabel(mut image: Vec<u8>, version: &str) -> io::Result<Vec<u8>> {
    match image.get_mut(DESCRIPTOR) {
        Some(descriptor) if descriptor.starts_with(b"\x01CD001") => {
            descriptor[40..72].copy_from_slice(&label(version))
        }
        _ => return Err(io::Error::other("not an ISO 9660 image")),
    }
    Ok(image)
}

fn identifier(text: &str) -> String {
    text.to_uppercase().replace(['.', '-'], "_")
}

fn label(version: &str) -> Vec<u8> {
    format!("{:32.32}", identifier(&format!("Talos-{version}"))).into_bytes()
}

fn descriptor(version: &str, path_table_size: u32) -> Vec<u8> {
    let no_date = b"0000000000000000\0";
    [
        b"\x01CD001\x01\0".as_slice(),
        &[b' '; 32],
        &label(version),
        &[0; 8],
        &both(END),
        &[0; 32],
        &[1, 0, 0, 1, 1, 0, 0, 1, 0, 8, 8, 0], // set size, sequence number, block size
        &both(path_table_size),
        &PATHS_LITTLE.to_le_bytes(),
        &[0; 4],
        &PATHS_BIG.to_be_bytes(),
        &[0; 4],
        &record(&[0], ROOT, SECTOR, true, b""),
        &[b' '; 623],
        &no_date.repeat(4),
        &[1],
    ]
    .concat()
}

fn path_table(big_endian: bool) -> Vec<u8> {
    let mut table = Vec::new();
    for (name, sector, parent) in [
        ("\0", ROOT, 1u16),
        ("EFI", EFI, 1),
        ("BOOT", BOOT, 2),
        ("LINUX", LINUX, 2),
    ] {
        table.extend([name.len() as u8, 0]);
        table.extend(if big_endian {
            sector.to_be_bytes()
        } else {
            sector.to_le_bytes()
        });
        table.extend(if big_endian {
            parent.to_be_bytes()
        } else {
            parent.to_le_bytes()
        });
        table.extend(name.bytes());
        table.resize(table.len().next_multiple_of(2), 0);
    }
    table
}

fn directory(name: &[u8], sector: u32, real_name: &str) -> Vec<u8> {
    record(name, sector, SECTOR, true, &alternate_name(real_name))
}

fn file(name: &str, sector: u32, size: usize, real_name: &str) -> Vec<u8> {
    record(
        name.as_bytes(),
        sector,
        size,
        false,
        &alternate_name(real_name),
    )
}

fn alternate_name(name: &str) -> Vec<u8> {
    [
        b"NM".as_slice(),
        &[5 + name.len() as u8, 1, 0],
        name.as_bytes(),
    ]
    .concat()
}

fn record(name: &[u8], sector: u32, size: usize, is_directory: bool, system_use: &[u8]) -> Vec<u8> {
    let mut record = vec![0, 0];
    record.extend(both(sector));
    record.extend(both(size as u32));
    record.extend([70, 1, 1, 0, 0, 0, 0]); // 1970-01-01
    record.extend([
        if is_directory { 2 } else { 0 },
        0,
        0,
        1,
        0,
        0,
        1,
        name.len() as u8,
    ]);
    for field in [name, system_use] {
        record.extend(field);
        record.resize(record.len().next_multiple_of(2), 0);
    }
    record[0] = record.len() as u8;
    record
}

/// A number in both byte orders, as the format wants most of them.
fn both(number: u32) -> Vec<u8> {
    [number.to_le_bytes(), number.to_be_bytes()].concat()
}
