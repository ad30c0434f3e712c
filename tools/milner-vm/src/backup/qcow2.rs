//! Puts the clusters of a qcow2 image in the guest's order, as it streams.
//!
//! QEMU's backup job writes them in whatever order its reads end, which is another each time. restic would
//! find next to nothing in common between two such files. The result is a plain qcow2 of version 3, laid out
//! as: header, L1 table, refcount table, refcount blocks, L2 tables, data.

use std::io::{self, Cursor, Read};
use std::ops::Range;

const MAGIC: &[u8; 4] = b"QFI\xfb";
const CLUSTER_BITS: u32 = 16;
const CLUSTER: u64 = 1 << CLUSTER_BITS;
/// In one cluster of an L1, L2 or refcount table.
const POINTERS: u64 = CLUSTER / 8;
/// In one refcount block.
const REFCOUNTS: u64 = CLUSTER / 2;
const HEADER_LENGTH: u32 = 104;

// The parts of a pointer.
const OFFSET: u64 = 0x00ff_ffff_ffff_fe00;
const READS_AS_ZERO: u64 = 1;
const COMPRESSED: u64 = 1 << 62;
const USED_ONCE: u64 = 1 << 63;

/// Clusters that follow each other both for the guest and in the source file.
struct Extent {
    guest: u64,
    source: u64,
    count: u64,
}

pub struct Image {
    size: u64,
    /// In the guest's order.
    extents: Vec<Extent>,
    /// The index of each L2 table that points to data, and how many clusters of data come before its first.
    tables: Vec<(u64, u64)>,
    data_clusters: u64,
}

/// The cluster at which each part starts.
#[derive(Clone, Copy)]
struct Layout {
    refcount_table: u64,
    refcount_blocks: u64,
    l2_tables: u64,
    data: u64,
    end: u64,
}

impl Image {
    /// Reads the tables of an image that has no backing file, compression or other feature. `open` gives a range of its bytes.
    pub fn read<R: Read>(open: impl Fn(Range<u64>) -> R) -> io::Result<Self> {
        let words = |start: u64, count: u64| -> io::Result<Vec<u64>> {
            let mut bytes = vec![0; count as usize * 8];
            open(start..start + count * 8).read_exact(&mut bytes)?;
            Ok(bytes
                .as_chunks()
                .0
                .iter()
                .map(|word| u64::from_be_bytes(*word))
                .collect())
        };
        let header = words(0, 10)?;
        let [
            start,
            backing,
            bits,
            size,
            l1_size,
            l1_offset,
            _,
            _,
            _,
            features,
        ] = header[..]
        else {
            return Err(unsupported());
        };
        let is_qcow2 = start.to_be_bytes().starts_with(MAGIC) && start as u32 == 3;
        // The upper half of `l1_size` is the encryption method.
        if !is_qcow2
            || backing != 0
            || bits != u64::from(CLUSTER_BITS)
            || l1_size >> 32 != 0
            || features != 0
        {
            return Err(unsupported());
        }

        let mut image = Self {
            size,
            extents: Vec::new(),
            tables: Vec::new(),
            data_clusters: 0,
        };
        for (table, pointer) in (0..).zip(words(l1_offset, l1_size)?) {
            if pointer & OFFSET == 0 {
                continue;
            }
            for (guest, pointer) in (table * POINTERS..).zip(words(pointer & OFFSET, POINTERS)?) {
                if pointer & COMPRESSED != 0 {
                    return Err(unsupported());
                }
                if pointer & OFFSET != 0 && pointer & READS_AS_ZERO == 0 {
                    image.add(guest, (pointer & OFFSET) / CLUSTER);
                }
            }
        }
        Ok(image)
    }

    fn add(&mut self, guest: u64, source: u64) {
        let table = guest / POINTERS;
        let is_new_table = self.tables.last().is_none_or(|(last, _)| *last != table);
        if is_new_table {
            self.tables.push((table, self.data_clusters));
        }
        match self.extents.last_mut() {
            Some(last)
                if !is_new_table
                    && (last.guest + last.count, last.source + last.count) == (guest, source) =>
            {
                last.count += 1;
            }
            _ => self.extents.push(Extent {
                guest,
                source,
                count: 1,
            }),
        }
        self.data_clusters += 1;
    }

    /// The bytes of the source that hold data, in the guest's order.
    pub fn data(&self) -> impl Iterator<Item = Range<u64>> {
        let bytes = |it: &Extent| it.source * CLUSTER..(it.source + it.count) * CLUSTER;
        self.extents.iter().map(bytes)
    }

    /// Of what [`Image::in_order`] gives.
    pub fn length(&self) -> u64 {
        self.layout().end * CLUSTER
    }

    /// The whole new image, given the bytes of [`Image::data`].
    pub fn in_order(&self, data: impl Read) -> impl Read {
        let layout = self.layout();
        let tables = Tables {
            clusters: (0..layout.data).map(move |index| self.cluster(layout, index)),
            current: Cursor::default(),
        };
        tables.chain(data)
    }

    fn l1_size(&self) -> u64 {
        self.size.div_ceil(CLUSTER * POINTERS)
    }

    /// The refcounts count their own clusters too, so they grow until they are enough.
    fn layout(&self) -> Layout {
        let refcount_table = 1 + self.l1_size().div_ceil(POINTERS);
        let mut blocks: u64 = 1;
        loop {
            let refcount_blocks = refcount_table + blocks.div_ceil(POINTERS);
            let l2_tables = refcount_blocks + blocks;
            let data = l2_tables + self.tables.len() as u64;
            let end = data + self.data_clusters;
            if end <= blocks * REFCOUNTS {
                return Layout {
                    refcount_table,
                    refcount_blocks,
                    l2_tables,
                    data,
                    end,
                };
            }
            blocks = end.div_ceil(REFCOUNTS);
        }
    }

    /// One of the clusters that come before the data.
    fn cluster(&self, layout: Layout, index: u64) -> Vec<u8> {
        let mut bytes = if index == 0 {
            self.header(layout)
        } else if index < layout.refcount_table {
            let first = (index - 1) * POINTERS;
            pointers((first..first + POINTERS).map(|table| {
                let found = self.tables.binary_search_by_key(&table, |(it, _)| *it);
                found.map_or(0, |place| {
                    ((layout.l2_tables + place as u64) * CLUSTER) | USED_ONCE
                })
            }))
        } else if index < layout.refcount_blocks {
            let first = layout.refcount_blocks + (index - layout.refcount_table) * POINTERS;
            pointers((first..layout.l2_tables.min(first + POINTERS)).map(|block| block * CLUSTER))
        } else if index < layout.l2_tables {
            let counted = (index - layout.refcount_blocks) * REFCOUNTS;
            1_u16
                .to_be_bytes()
                .repeat(layout.end.saturating_sub(counted).min(REFCOUNTS) as usize)
        } else {
            self.l2_table(layout, (index - layout.l2_tables) as usize)
        };
        bytes.resize(CLUSTER as usize, 0);
        bytes
    }

    fn l2_table(&self, layout: Layout, place: usize) -> Vec<u8> {
        let (table, data_before) = self.tables[place];
        let first = self
            .extents
            .partition_point(|it| it.guest / POINTERS < table);
        let extents = self.extents[first..]
            .iter()
            .take_while(|it| it.guest / POINTERS == table);
        let guests = extents.flat_map(|it| it.guest..it.guest + it.count);
        let mut entries = vec![0; POINTERS as usize];
        for (guest, cluster) in guests.zip(layout.data + data_before..) {
            entries[(guest % POINTERS) as usize] = (cluster * CLUSTER) | USED_ONCE;
        }
        pointers(entries)
    }

    fn header(&self, layout: Layout) -> Vec<u8> {
        let table_clusters = layout.refcount_blocks - layout.refcount_table;
        let mut bytes = vec![0; HEADER_LENGTH as usize];
        let mut put = |at: usize, field: &[u8]| bytes[at..at + field.len()].copy_from_slice(field);
        put(0, MAGIC);
        put(4, &3_u32.to_be_bytes());
        put(20, &CLUSTER_BITS.to_be_bytes());
        put(24, &self.size.to_be_bytes());
        put(36, &(self.l1_size() as u32).to_be_bytes());
        put(40, &CLUSTER.to_be_bytes());
        put(48, &(layout.refcount_table * CLUSTER).to_be_bytes());
        put(56, &(table_clusters as u32).to_be_bytes());
        // Refcounts have 2⁴ bits.
        put(96, &4_u32.to_be_bytes());
        put(100, &HEADER_LENGTH.to_be_bytes());
        bytes
    }
}

fn pointers(all: impl IntoIterator<Item = u64>) -> Vec<u8> {
    all.into_iter().flat_map(u64::to_be_bytes).collect()
}

fn unsupported() -> io::Error {
    io::Error::other("it is not a plain qcow2 image")
}

/// Clusters that are made one at a time, read like a file.
struct Tables<I> {
    clusters: I,
    current: Cursor<Vec<u8>>,
}

impl<I: Iterator<Item = Vec<u8>>> Read for Tables<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            self.current = Cursor::new(self.clusters.next().unwrap_or_default());
        }
        self.current.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::Write;
    use std::os::unix::fs::FileExt;
    use std::path::Path;
    use std::process::Command;

    use super::*;

    #[track_caller]
    fn sh(folder: &Path, script: &str) {
        let run = Command::new("sh")
            .args(["-ec", script])
            .current_dir(folder)
            .output()
            .unwrap();
        assert!(run.status.success(), "{script}: {run:?}");
    }

    fn ordered(path: &Path) -> Vec<u8> {
        let file = File::open(path).unwrap();
        let bytes = |range: Range<u64>| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            file.read_exact_at(&mut bytes, range.start).unwrap();
            bytes
        };
        let image = Image::read(|range| Cursor::new(bytes(range))).unwrap();
        let data = Vec::from_iter(image.data().map(bytes)).concat();
        let mut whole = Vec::new();
        image.in_order(&data[..]).read_to_end(&mut whole).unwrap();
        assert_eq!(whole.len() as u64, image.length());
        whole
    }

    #[test]
    fn qemu_finds_the_same_sound_disk_whatever_the_order_of_the_writes() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        // Across the end of an L2 table, past the first cluster of the L1 table, and zeros over data.
        let writes = [
            "-P 1 0 4k",
            "-P 2 511M 2M",
            "-P 3 5T 64k",
            "-P 4 1M 1M",
            "-P 5 9G 1M",
        ];
        for (size, writes) in [("6T", &writes[..]), ("512M", &[])] {
            let mut images = Vec::new();
            for writes in [writes.to_vec(), writes.iter().copied().rev().collect()] {
                let commands: String = writes
                    .iter()
                    .map(|it| format!(" -c 'write {it}'"))
                    .collect();
                sh(
                    folder,
                    &format!(
                        "qemu-img create -f qcow2 old {size}; qemu-io{commands} -c 'write -z 1M 64k' old"
                    ),
                );
                images.push(ordered(&folder.join("old")));
            }
            assert!(images[0] == images[1]);
            File::create(folder.join("new"))
                .unwrap()
                .write_all(&images[0])
                .unwrap();
            sh(folder, "qemu-img check new; qemu-img compare old new");
            sh(folder, "qemu-io -c 'write 3M 1M' new; qemu-img check new");
        }
    }

    #[test]
    fn an_image_that_needs_several_refcount_blocks_is_sound() {
        let folder = tempfile::tempdir().unwrap();
        let mut image = Image {
            size: 5 << 30,
            extents: Vec::new(),
            tables: Vec::new(),
            data_clusters: 0,
        };
        // With its tables, this is just too much for two blocks.
        (0..2 * REFCOUNTS - 12).for_each(|cluster| image.add(cluster, cluster));
        let mut file = File::create(folder.path().join("new")).unwrap();
        io::copy(&mut image.in_order(io::empty()), &mut file).unwrap();
        file.set_len(image.length()).unwrap();
        sh(folder.path(), "qemu-img check new");
    }
}
