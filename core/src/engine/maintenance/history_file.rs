//! The lines of a history file.
//!
//! The file is JSON Lines. Each line begins with a checksum of its rest, so that an edit is noticed.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::engine::error::Error;

const MAX_LINE_BYTES: usize = 128 << 20;
const CHECKSUM_PREFIX: &str = r#"{"check":""#;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) fn build_file_error(reason: impl Into<String>) -> Error {
    Error::invalid("the history file", reason)
}

/// The beginning of a line that continues with `rest`.
fn format_checksum(rest: &[u8]) -> String {
    format!(r#"{CHECKSUM_PREFIX}{:016x}","#, xxh3_64(rest))
}

pub(super) struct LineWriter<W: Write>(BufWriter<W>);

impl<W: Write> LineWriter<W> {
    pub fn new(output: W) -> Self {
        Self(BufWriter::new(output))
    }

    /// `object` must serialize as a JSON object with at least one field.
    pub fn write(&mut self, object: &impl Serialize) -> Result<(), Error> {
        let json = serde_json::to_vec(object).map_err(|error| convert_write_error(error.into()))?;
        let (checksum, rest) = (format_checksum(&json[1..]), &json[1..]);
        if checksum.len() + rest.len() > MAX_LINE_BYTES {
            return Err(build_file_error(format!(
                "cannot hold a line of over {MAX_LINE_BYTES} bytes"
            )));
        }
        let mut parts = [checksum.as_bytes(), rest, b"\n"].into_iter();
        parts
            .try_for_each(|part| self.0.write_all(part))
            .map_err(convert_write_error)
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.0.flush().map_err(convert_write_error)
    }
}

fn convert_write_error(error: io::Error) -> Error {
    Error::Io(Arc::new(error))
}

pub(super) struct LineReader<R> {
    input: BufReader<R>,
    line: Vec<u8>,
    line_number: u64,
}

impl<R: Read> LineReader<R> {
    pub fn new(input: R) -> Self {
        Self {
            input: BufReader::new(input),
            line: Vec::new(),
            line_number: 0,
        }
    }

    /// Reads the next line that is not blank. Returns false at the end of the file.
    pub fn advance(&mut self) -> Result<bool, Error> {
        loop {
            self.line.clear();
            self.line_number += 1;
            // The extra bytes are for a byte-order mark and a line break.
            let mut input = (&mut self.input).take(MAX_LINE_BYTES as u64 + 8);
            let byte_count = input.read_until(b'\n', &mut self.line);
            match byte_count
                .map_err(|error| build_file_error(format!("cannot be read: {error}")))?
            {
                0 => return Ok(false),
                _ if input.limit() == 0 => {
                    return Err(self.build_error(&format!("is longer than {MAX_LINE_BYTES} bytes")));
                }
                _ if !self.text().is_empty() => return Ok(true),
                _ => {}
            }
        }
    }

    /// Reads, verifies and parses the next line, which should be the record that `expected` names.
    pub fn read<'a, T: Deserialize<'a>>(&'a mut self, expected: &str) -> Result<T, Error> {
        if !self.advance()? {
            return Err(build_file_error(format!(
                "is empty or truncated: expected {expected}"
            )));
        }
        let text = self.text();
        let (checksum, rest) = text
            .split_at_checked(format_checksum(&[]).len())
            .unwrap_or_default();
        let reason = if str::from_utf8(text).is_err() || text.contains(&0) {
            "is not UTF-8 text: save the file as UTF-8"
        } else if text.contains(&b'\r') {
            "ends in a lone CR: save the file with LF or CRLF"
        } else if !checksum.starts_with(CHECKSUM_PREFIX.as_bytes()) {
            "is not as `export` writes it, or was reformatted"
        } else if checksum != format_checksum(rest).as_bytes() {
            "was edited or truncated: its checksum does not match"
        } else {
            return self.parse(expected);
        };
        Err(self.build_error(reason))
    }

    /// Parses the current line.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self, expected: &str) -> Result<T, Error> {
        serde_json::from_slice(self.text())
            .map_err(|_| self.build_error(&format!("is not {expected}")))
    }

    pub fn build_error(&self, reason: &str) -> Error {
        build_file_error(format!("is invalid: line {} {reason}", self.line_number))
    }

    fn text(&self) -> &[u8] {
        self.line
            .strip_prefix(BYTE_ORDER_MARK)
            .unwrap_or(&self.line)
            .trim_ascii()
    }
}
