//! `export` and `replay`.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::error::{CommandError, CommandResult, Exit};
use super::input;
use super::output::Output;
use super::session::Session;
use super::terminal::Terminal;
use crate::engine::text::format_count;

/// Write a run's history to a file for `replay`, without secrets
#[derive(clap::Args)]
pub(super) struct Export {
    /// The run's ID
    run: String,
    /// The file, which must be new [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Export {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let engine = session.open_reader().await?;
        let Some(path) = &self.output else {
            // Its lines have checksums, so they cannot be made safe for a terminal.
            if io::stdout().is_terminal() {
                let error =
                    CommandError::new(Exit::BadInput, "a history file is not for the screen");
                return Err(error.hint("add --output FILE, or read it with `history`"));
            }
            engine
                .export(
                    &self.run,
                    io::stdout(),
                    terminal.start_progress("Exporting"),
                )
                .await?;
            return Ok(Exit::Done);
        };
        let name = path.display().to_string();
        let file = create_private_file(path).map_err(|error| {
            CommandError::new(Exit::BadInput, format!("cannot create {name}: {error}"))
        })?;
        let written = engine
            .export(&self.run, file, terminal.start_progress("Exporting"))
            .await;
        let entries = written.inspect_err(|_| _ = fs::remove_file(path))?;
        terminal.report(&json!({"file": name, "entries": entries}), || {
            Output::from_line(format!(
                "Wrote {} to {name}",
                format_count(entries, "entry")
            ))
        })?;
        Ok(Exit::Done)
    }
}

/// A history holds users' data unencrypted, so its file gets the mode of a SQLite store.
fn create_private_file(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path)
}

/// Check that this build takes the steps that a run took
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(super) struct Replay {
    /// The ID of a run in the store
    run: Option<String>,
    /// A file from `export`, or - for standard input. It needs no store
    #[arg(long)]
    file: Option<PathBuf>,
}

impl Replay {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let replay = if let Some(path) = self.file {
            let workflows = session.builder.into_workflows();
            workflows.replay(
                input::open_input(&path)?,
                terminal.start_progress("Replaying"),
            )?
        } else {
            let engine = session.open_reader().await?;
            let _spinner = terminal.start_progress("Replaying");
            engine.replay(&self.run.unwrap_or_default()).await?
        };
        terminal.report(&replay, || Output::from_line(&replay))?;
        Ok(Exit::from_check(replay.agrees()))
    }
}
