//! libpq's password file, whose lines are `host:port:database:user:password`.

use std::path::Path;
use std::{fs, io};

/// Returns the password of the first line that matches `key`, which is the host, port, database
/// and user. As in libpq, a file that cannot be used is skipped: the server may need no password.
pub fn find_password(path: &Path, key: [&str; 4]) -> Option<Vec<u8>> {
    let bytes = read_private_file(path)
        .inspect_err(
            |error| tracing::warn!(path = %path.display(), %error, "ignoring the password file"),
        )
        .ok()?;
    let mut lines = bytes
        .split(|&byte| byte == b'\n')
        .filter(|line| !line.starts_with(b"#"));
    lines.find_map(|line| match_line(line.trim_suffix(b"\r"), key))
}

fn read_private_file(path: &Path) -> io::Result<Vec<u8>> {
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&fs::metadata(path)?) & 0o077 != 0 {
        return Err(io::Error::other("its mode must be 0600 or stricter"));
    }
    fs::read(path)
}

fn match_line(mut line: &[u8], key: [&str; 4]) -> Option<Vec<u8>> {
    for expected in key {
        let is_wildcard = line.starts_with(b"*:");
        let (field, rest) = split_field(line);
        line = rest.filter(|_| is_wildcard || field == expected.as_bytes())?;
    }
    Some(split_field(line).0)
}

/// Returns the first field without its backslash escapes, and what follows its `:` if it has one.
fn split_field(mut line: &[u8]) -> (Vec<u8>, Option<&[u8]>) {
    let mut field = Vec::new();
    loop {
        match line {
            [] => return (field, None),
            [b':', rest @ ..] => return (field, Some(rest)),
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => {
                field.push(*byte);
                line = rest;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_matches_by_wildcard_or_unescaped_field() {
        for (line, expected) in [
            (r"\:\:1:5432:db:me:secret", Some("secret")),
            (r"*:*:*:*:a\:b\\c:comment", Some(r"a:b\c")),
            (r"*:*:*:me:trailing\", Some(r"trailing\")),
            (r"*:5433:*:*:secret", None),
            (r"\*:*:*:*:secret", None),
            (r"*:*:d*:*:secret", None),
            (r"*:*:*:me", None),
            ("", None),
        ] {
            let password = match_line(line.as_bytes(), ["::1", "5432", "db", "me"]);
            assert_eq!(password.as_deref(), expected.map(str::as_bytes), "{line}");
        }
    }
}
