//! Sizes of memory and disks.

use std::fmt;
use std::str::FromStr;

use bytesize::{ByteSize, GIB, KIB, MIB, PIB, TIB};

/// A number of bytes, written with a unit. Every unit is binary: `"2G"`, `"2 GB"` and `"2Gi"` are `"2GiB"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

super::text::as_text!(Size, "a size with a unit, in quotes, such as \"4GiB\"");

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
        if unit.is_empty() && number.parse::<ByteSize>().is_ok() {
            return Err(format!(
                "{text:?} has no unit; write it like \"{number}MiB\" or \"{number}GiB\""
            ));
        }
        match in_bytes(number, &unit) {
            Some(bytes) if bytes > PIB => Err(format!("{text:?} is larger than 1PiB")),
            Some(bytes) => Ok(Self(bytes)),
            None => Err(format!(
                "{text:?} is not a size; write it like \"512MiB\" or \"4GiB\""
            )),
        }
    }
}

fn in_bytes(number: &str, unit: &str) -> Option<u64> {
    let binary = match unit.split_at_checked(1)? {
        (prefix @ ("k" | "m" | "g" | "t" | "p"), "" | "b" | "i" | "ib") => {
            format!("{number}{prefix}ib")
        }
        ("b", "") => format!("{number}b"),
        _ => return None,
    };
    Some(binary.parse::<ByteSize>().ok()?.0)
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
    fn every_unit_is_binary() {
        for (text, shown) in [
            ("4GiB", "4GiB"),
            ("4 gib", "4GiB"),
            ("4Gi", "4GiB"),
            ("2G", "2GiB"),
            ("2 GB", "2GiB"),
            ("2\u{a0}gb", "2GiB"),
            ("512m", "512MiB"),
            ("0.5TB", "512GiB"),
            ("1.5GiB", "1536MiB"),
            ("2048MiB", "2GiB"),
            ("1000B", "1000B"),
        ] {
            assert_eq!(text.parse::<Size>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn what_has_no_unit_or_no_number_is_refused() {
        assert!("4096".parse::<Size>().unwrap_err().contains("has no unit"));
        for text in [
            "1.5",
            "2 gigs",
            "2\u{413}\u{411}",
            "",
            "GiB",
            "-1GiB",
            "1,5GiB",
            "lots",
            "99999999999TiB",
        ] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }
}
