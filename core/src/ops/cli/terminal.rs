//! Results go to standard output. Errors, notes, questions and progress go to standard error.

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use console::style;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use super::error::{CommandError, CommandResult, Exit};
use super::output::{Output, escape_controls, is_terminal_control};

#[derive(Clone, Copy)]
pub(super) struct Terminal {
    pub json: bool,
}

impl Terminal {
    /// Prints a result: `value` for programs, or `output` for people.
    pub fn report(
        self,
        value: &impl Serialize,
        output: impl FnOnce() -> Output,
    ) -> CommandResult<()> {
        self.report_each([value], output)
    }

    /// Like [`report`](Self::report), for a result that is a list.
    pub fn report_each(
        self,
        values: impl IntoIterator<Item: Serialize>,
        output: impl FnOnce() -> Output,
    ) -> CommandResult<()> {
        if !self.json {
            return self.print(&output());
        }
        let lines = values.into_iter().map(|value| format_json_line(&value));
        Ok(write_stdout(&lines.collect::<io::Result<String>>()?)?)
    }

    /// Like [`report`](Self::report), for text that may end within a line. It keeps line breaks.
    pub fn report_fragment(
        self,
        value: &impl Serialize,
        format_text: impl FnOnce() -> String,
    ) -> CommandResult<()> {
        write_stdout(&match self.json {
            true => format_json_line(value)?,
            false => Vec::from_iter(format_text().split('\n').map(escape_controls)).join("\n"),
        })?;
        Ok(io::stdout().flush()?)
    }

    /// Prints what is not a result, such as a heading, or the details before a prompt.
    pub fn print_preamble(self, output: &Output) -> CommandResult<()> {
        if self.json {
            Ok(())
        } else {
            self.print(output)
        }
    }

    pub fn print(self, output: &Output) -> CommandResult<()> {
        Ok(write_stdout(&output.to_string())?)
    }

    pub fn print_note(self, note: impl Display) {
        write_stderr(format_args!(
            "{}\n",
            style(escape_controls(&note.to_string())).for_stderr().dim()
        ));
    }

    /// Prints why a command failed, and returns its exit code.
    pub fn print_error(
        self,
        CommandError {
            exit,
            message,
            hints,
        }: &CommandError,
    ) -> Exit {
        if *exit == Exit::PipeClosed {
            // Whoever closed it has read enough.
        } else if self.json {
            let error = serde_json::json!({"error": message, "hints": hints, "exit": *exit as u8});
            write_stderr(format_json_line(&error).unwrap_or_default());
        } else {
            let label = style("error:").for_stderr().red().bold();
            write_stderr(format_args!("{label} {}\n", escape_controls(message)));
            for hint in hints {
                write_stderr(format_args!("  {}\n", escape_controls(hint)));
            }
        }
        *exit
    }

    /// Whether a prompt can be shown and answered.
    pub fn is_interactive(self) -> bool {
        !self.json && io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    /// Prints `warning`, and fails unless the user confirms.
    pub fn confirm(self, warning: impl Display) -> CommandResult<()> {
        if !self.is_interactive() {
            let error =
                CommandError::new(Exit::Refused, "nothing was done, as nobody confirmed it");
            return Err(error.hint(warning).hint("Add --yes to go on."));
        }
        let warning = style(escape_controls(&warning.to_string()))
            .for_stderr()
            .yellow();
        write_stderr(format_args!("{warning}\nGo on? [y/N] "));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(CommandError::new(Exit::Refused, "nothing was done")),
        }
    }

    /// A spinner, which becomes a bar once it is told how much is done of how much. It shows only on
    /// a terminal, and is gone when it is dropped.
    pub fn start_progress(self, activity: &'static str) -> impl FnMut(u64, u64) + Send + use<> {
        let style = |template| {
            let style = ProgressStyle::with_template(template);
            style.unwrap_or_else(|_| ProgressStyle::default_bar())
        };
        let bar = ProgressBar::no_length()
            .with_style(style("{spinner} {msg} {elapsed}"))
            .with_message(activity)
            .with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(120));
        move |done, total| {
            if bar.length().is_none() {
                bar.set_style(style(
                    "{msg} {wide_bar} {human_pos}/{human_len}, {eta} left",
                ));
            }
            bar.set_length(total);
            bar.set_position(done);
        }
    }
}

/// JSON escapes only some terminal control characters.
fn format_json_line(value: &impl Serialize) -> io::Result<String> {
    let mut line = String::new();
    for c in serde_json::to_string(value)?.chars() {
        if is_terminal_control(c) {
            _ = write!(line, "\\u{:04x}", u32::from(c));
        } else {
            line.push(c);
        }
    }
    Ok(line + "\n")
}

// Unlike `print!` and `eprint!`, these two do not panic on a closed pipe.

fn write_stdout(text: &str) -> io::Result<()> {
    let written = io::stdout().write_all(text.as_bytes());
    written.map_err(|error| io::Error::new(error.kind(), format!("cannot print: {error}")))
}

fn write_stderr(text: impl Display) {
    _ = write!(io::stderr(), "{text}");
}
