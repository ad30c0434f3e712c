//! Sizes of memory and disks.

use std::fmt;
use std::str::FromStr;

use bytesize::{ByteSize, GIB, KIB, MIB, PIB, TIB};

/// A number of bytes, written with a binary unit: `"512MiB"`, `"1.5GiB"`, `"2Ti"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

super::as_text!(Size, "a size with a binary unit, in quotes, such as \"4GiB\"");

impl Size {
    pub const fn mib(count: u64) -> Self {
        Self(count * MIB)
    }

    pub const fn gib(count: u64) -> Self {
        Self(count * GIB)
    }

    pub fn is_whole_mib(self) -> bool {
        self.0.is_multiple_of(MIB)
    }

    /// Rounded for people: `1.3 GiB`.
    pub fn rounded(self) -> String {
        ByteSize(self.0).display().iec().to_string()
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.trim_end_matches(char::is_alphabetic);
        let unit = text[number.len()..].to_lowercase();
        let number = number.trim();
        match (text.parse::<ByteSize>(), unit.chars().next()) {
            (Ok(size), _) if size.0 > PIB => Err(format!("{text:?} is larger than 1PiB")),
            (Ok(size), _) if unit.contains('i') || unit == "b" => Ok(Self(size.0)),
            // virsh reads G as 2^30 and Kubernetes as 10^9, so neither guess is safe.
            (Ok(_), Some(prefix)) => {
                Err(format!("{text:?} could be decimal or binary; write \"{number}{}iB\"", prefix.to_ascii_uppercase()))
            }
            _ => Err(format!("{text:?} is not a size; write it like \"512MiB\" or \"4GiB\"")),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, name) = [(TIB, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")]
            .into_iter()
            .find(|(unit, _)| self.0 >= *unit && self.0.is_multiple_of(*unit))
            .unwrap_or((1, "B"));
        write!(f, "{}{name}", self.0 / unit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn binary_units_are_read_and_written_exactly() {
        for (text, shown) in [
            ("4GiB", "4GiB"),
            ("4 gib", "4GiB"),
            ("4Gi", "4GiB"),
            ("1.5GiB", "1536MiB"),
            ("2048MiB", "2GiB"),
            ("1000B", "1000B"),
        ] {
            assert_eq!(text.parse::<Size>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn an_ambiguous_size_is_refused_with_its_binary_spelling() {
        for text in ["4G", "4GB", "4 gb"] {
            assert!(text.parse::<Size>().unwrap_err().contains("write \"4GiB\""));
        }
        for text in ["4096", "", "GiB", "-1GiB", "1,5GiB", "lots", "99999999999TiB"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }
}
