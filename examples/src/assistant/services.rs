//! What the tools act on: two files, and an invented weather service.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

const NOTES_FILE: &str = "notes.jsonl";
const OUTBOX_FILE: &str = "outbox.jsonl";

/// The services of the assistant's tools.
#[derive(Clone, Debug)]
pub struct Services {
    /// Holds `notes.jsonl` and `outbox.jsonl`.
    pub directory: PathBuf,
    /// How long the simulated mail server takes to confirm a mail that it has accepted.
    pub mail_delay: Duration,
}

/// The weather in one city.
#[derive(Debug, Serialize)]
pub struct Forecast {
    sky: &'static str,
    celsius: usize,
}

impl Services {
    /// Derives a forecast from the city's name.
    pub(super) fn fetch_forecast(&self, city: &str) -> Forecast {
        let seed: usize = city.bytes().map(usize::from).sum();
        Forecast {
            sky: ["clear", "cloudy", "rain"][seed % 3],
            celsius: seed % 28,
        }
    }

    pub(super) async fn append_note(&self, text: &str) -> io::Result<()> {
        self.append_line(NOTES_FILE, json!(text)).await
    }

    pub(super) async fn read_notes(&self) -> io::Result<Vec<String>> {
        let path = self.directory.join(NOTES_FILE);
        match spawn_blocking(|| fs::read_to_string(path)).await? {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            text => (text?.lines().map(|line| Ok(serde_json::from_str(line)?))).collect(),
        }
    }

    /// Like SMTP, it does not deduplicate, so a second call sends a second mail.
    pub(super) async fn deliver_mail(&self, to: &str, body: &str) -> io::Result<()> {
        (self.append_line(OUTBOX_FILE, json!({ "to": to, "body": body }))).await?;
        tokio::time::sleep(self.mail_delay).await;
        Ok(())
    }

    async fn append_line(&self, file_name: &str, value: Value) -> io::Result<()> {
        let path = self.directory.join(file_name);
        let append = move || {
            let mut file = OpenOptions::new().create(true).append(true).open(path)?;
            file.write_all(format!("{value}\n").as_bytes())?;
            file.sync_data()
        };
        spawn_blocking(append).await?
    }
}
