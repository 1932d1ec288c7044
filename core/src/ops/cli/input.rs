//! The arguments that several commands take.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use super::error::{CommandError, CommandResult, Exit};
use super::terminal::Terminal;
use crate::Timestamp;

/// Allows for a blob, and for JSON being longer than what is stored.
const MAX_PAYLOAD_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub(super) struct Actor {
    /// Who is doing this, for the history [default: your login name]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
}

impl Actor {
    pub fn into_name(self) -> String {
        let name = self.by.or_else(|| whoami::username().ok());
        name.unwrap_or_else(|| "the command line".into())
    }
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub(super) struct Confirmation {
    /// Go on without asking
    #[arg(long, short)]
    pub yes: bool,
}

impl Confirmation {
    pub fn require(&self, terminal: Terminal, warning: impl Display) -> CommandResult<()> {
        if self.yes {
            Ok(())
        } else {
            terminal.confirm(warning)
        }
    }
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub(super) struct SeenStep {
    /// Refuse if the run has changed since this step, which `show` prints
    #[arg(long, value_name = "SEQ")]
    pub step: Option<u64>,
}

/// A file, or standard input for `-`.
pub(super) fn open_input(path: &Path) -> CommandResult<Box<dyn Read>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    match File::open(path) {
        Ok(file) => Ok(Box::new(file)),
        Err(error) => Err(build_input_error(format!(
            "cannot open {}: {error}",
            path.display()
        ))),
    }
}

/// Reads an argument that is JSON, `@FILE` or `-`. An absent one is null.
///
/// No error quotes the text, which may hold a secret.
pub(super) fn read_payload(subject: &str, argument: Option<&str>) -> CommandResult<Value> {
    let Some(argument) = argument else {
        return Ok(Value::Null);
    };
    let Some(path) = argument
        .strip_prefix('@')
        .or((argument == "-").then_some("-"))
    else {
        return serde_json::from_str(argument).map_err(|error| {
            build_input_error(format!("cannot read {subject} as JSON: {error}"))
                .hint(r#"write it as '{"name": "value"}', or give @FILE, or - for standard input"#)
        });
    };
    let source = if path == "-" { "standard input" } else { path };
    let build_read_error = |reason: &dyn Display| {
        build_input_error(format!("cannot read {subject} from {source}: {reason}"))
    };
    let mut bytes = Vec::new();
    let mut file = open_input(path.as_ref())?.take(MAX_PAYLOAD_BYTES + 1);
    file.read_to_end(&mut bytes)
        .map_err(|error| build_read_error(&error))?;
    if file.limit() == 0 {
        return Err(build_read_error(&format!(
            "it is over {} MiB",
            MAX_PAYLOAD_BYTES >> 20
        )));
    }
    // This follows a byte-order mark, so it reads the UTF-16 that PowerShell writes too.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(build_read_error(&"it is not UTF-8 text"));
    }
    serde_json::from_str(&text)
        .map_err(|error| build_read_error(&format!("it is not JSON: {error}")))
}

/// Parses a duration, such as `90s`, `1h 30m` or `30d`.
pub(super) fn parse_duration(text: &str) -> Result<Duration, String> {
    let days = jiff::SpanRelativeTo::days_are_24_hours();
    let span = text
        .parse::<jiff::Span>()
        .and_then(|span| span.to_duration(days));
    let duration = span.ok().and_then(|duration| duration.try_into().ok());
    duration.ok_or_else(|| "write a length of time such as 90s, 15m, 12h, 30d or 2w".into())
}

/// Reads a time with its offset from UTC, such as `2030-01-01T09:00Z`.
pub(super) fn parse_timestamp(text: &str) -> Result<Timestamp, String> {
    let time = text.parse::<jiff::Timestamp>().map(Timestamp::from);
    time.map_err(|_| "write a time such as 2030-01-01T09:00Z or 2030-01-01T10:00+01:00".into())
}

fn build_input_error(message: String) -> CommandError {
    CommandError::new(Exit::BadInput, message)
}
