//! Published lists of sums: `SUM  NAME` as Debian and Ubuntu have them, or `SHA256 (NAME) = SUM` as Fedora does.

/// The SHA-256 or SHA-512 of a file, in lower case. A list that is only a sum is that of any file.
pub fn find(list: &str, name: &str) -> Option<String> {
    let is_a_sum = |word: &&str| {
        [64, 128].contains(&word.len()) && word.bytes().all(|it| it.is_ascii_hexdigit())
    };
    let of_its_line = |line: &str| {
        let words = || line.split([' ', '\t', '(', ')', '*', '/']);
        let sum = words().find(is_a_sum)?;
        (words().any(|word| word == name) || list.trim() == sum).then(|| sum.to_lowercase())
    };
    list.lines().find_map(of_its_line)
}

#[cfg(test)]
mod tests {
    use super::find;

    #[test]
    fn each_publishers_form_is_read_and_only_for_the_very_name() {
        let (other, sum, long) = ("0".repeat(64), "a".repeat(64), "b".repeat(128));
        for (list, expected) in [
            (
                format!("{other}  a.qcow2.xz\n{long}  a.qcow2\n"),
                Some(&long),
            ),
            (format!("{sum} *a.qcow2\r\n"), Some(&sum)),
            (
                format!(
                    "# a.qcow2: 5 bytes\nSHA256 (a.qcow2) = {}\n",
                    sum.to_uppercase()
                ),
                Some(&sum),
            ),
            (format!("{sum}\n"), Some(&sum)),
            (format!("{other}  ba.qcow2\n"), None),
        ] {
            assert_eq!(find(&list, "a.qcow2").as_ref(), expected, "{list}");
        }
    }
}
