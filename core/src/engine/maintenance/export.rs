//! Exports a run's history to a file, and replays one without a store.
//!
//! The file has a header, a line for each entry, and a footer. An entry is there twice: as JSON for
//! people, and as its stored bytes for replay, since JSON does not keep every value exactly. A very
//! large entry has only its bytes, over several lines.

use std::borrow::Cow;
use std::fs::File;
use std::io::{Read, Write};
use std::ops::RangeInclusive;
use std::path::Path;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use super::history_file::{LineReader, LineWriter, build_file_error};
use crate::data::Digest;
use crate::engine::api::engine::Engine;
use crate::engine::api::history::{EntryDecoder, HistoryEntry};
use crate::engine::definition::registry::Workflows;
use crate::engine::error::Error;
use crate::engine::format::encoding::is_default;
use crate::engine::format::history::HistoryRecord;
use crate::engine::reader::HISTORY_PAGE_SIZE;
use crate::engine::replay::{Replay, Replayer};
use crate::store::{Direction, MAX_CHANGE_BYTES, Name, RunNumber};

/// The formats that this release reads. It writes the last.
const FORMATS: RangeInclusive<u32> = 2..=3;
/// The most stored bytes on one line. Their JSON form fits beside them however it is escaped.
const MAX_PART_BYTES: usize = 8 << 20;
/// A file has no run number, so its times are relative to the Unix epoch.
const NO_RUN_NUMBER: RunNumber = RunNumber(0);

#[derive(Serialize, Deserialize)]
struct Header {
    staterail_history: u32,
    run: String,
    workflow: Name,
    /// The first entry, which is 0 unless the history was pruned.
    from: u64,
    /// One past the last entry.
    entries: u64,
}

/// What the header of every format has.
#[derive(Deserialize)]
struct FormatMarker {
    staterail_history: u32,
}

#[derive(Serialize)]
struct EntryLine {
    #[serde(flatten)]
    entry: HistoryEntry,
    stored: String,
}

/// The stored bytes in an [`EntryLine`], or one part of those of a large entry.
#[derive(Serialize, Deserialize)]
struct StoredLine<'a> {
    seq: u64,
    #[serde(borrow)]
    stored: Cow<'a, str>,
    /// Whether the next line has more of the same entry.
    #[serde(default, skip_serializing_if = "is_default")]
    continues: bool,
}

#[derive(Serialize, Deserialize)]
struct Footer {
    /// The digest of the checkpoint's snapshot. It is text, since JSON readers round large numbers.
    checkpoint: String,
}

impl Engine {
    /// Writes a run's history to a file that [`Workflows::replay`] takes, and returns the number of
    /// entries. `progress` receives the position in the history, and its length.
    ///
    /// The file holds the run's events and states unencrypted. Blobs and logs are in it only by
    /// reference, and secrets are redacted.
    ///
    /// ```
    /// # use staterail::{Engine, Error};
    /// async fn export_to_memory(engine: &Engine) -> Result<Vec<u8>, Error> {
    ///     let mut json_lines = Vec::new();
    ///     engine.export("order-7", &mut json_lines, |_done, _total| {}).await?;
    ///     Ok(json_lines)
    /// }
    /// ```
    ///
    /// # Errors
    /// If there is no such run, or `out` cannot be written.
    pub async fn export(
        &self,
        run: &str,
        out: impl Write + Send,
        mut progress: impl FnMut(u64, u64) + Send,
    ) -> Result<u64, Error> {
        let reader = &self.context.reader;
        let run = reader.find_run(run).await?;
        let (mut writer, entry_count) = (LineWriter::new(out), run.checkpoint.entry_count);
        let first = reader
            .read_history(&run, 0, Direction::Forward, 1)
            .await?
            .pop();
        let first_seq = first.map_or(0, |(seq, _)| seq);
        writer.write(&Header {
            staterail_history: *FORMATS.end(),
            run: run.id.to_string(),
            workflow: run.metadata.version.workflow.clone(),
            from: first_seq,
            entries: entry_count,
        })?;
        let mut next_seq = first_seq;
        while next_seq < entry_count {
            let page = reader
                .read_history(&run, next_seq, Direction::Forward, HISTORY_PAGE_SIZE)
                .await?;
            if page.first().is_none_or(|(seq, _)| *seq != next_seq) {
                return Err(build_file_error(format!(
                    "is incomplete: entry {next_seq} was pruned during the export"
                )));
            }
            for (seq, record) in page.into_iter().take_while(|(seq, _)| *seq < entry_count) {
                write_entry(&mut writer, EntryDecoder::for_run(&run), seq, record)?;
                next_seq = seq + 1;
            }
            progress(next_seq, entry_count);
        }
        let checkpoint = format!("{:016x}", Digest::of(&run.snapshot.bytes)?.0);
        writer.write(&Footer { checkpoint })?;
        writer.finish()?;
        Ok(entry_count.saturating_sub(first_seq))
    }
}

fn write_entry(
    writer: &mut LineWriter<impl Write>,
    decoder: EntryDecoder<'_>,
    seq: u64,
    record: HistoryRecord,
) -> Result<(), Error> {
    let bytes = record.pack(NO_RUN_NUMBER);
    if bytes.len() <= MAX_PART_BYTES {
        return writer.write(&EntryLine {
            entry: decoder.decode(seq, record)?,
            stored: STANDARD.encode(bytes),
        });
    }
    let mut parts = bytes.chunks(MAX_PART_BYTES).peekable();
    while let Some(part) = parts.next() {
        writer.write(&StoredLine {
            seq,
            stored: STANDARD.encode(part).into(),
            continues: parts.peek().is_some(),
        })?;
    }
    Ok(())
}

fn read_entry(
    reader: &mut LineReader<impl Read>,
    expected_seq: u64,
) -> Result<HistoryRecord, Error> {
    let mut bytes = Vec::new();
    loop {
        let StoredLine {
            seq,
            stored,
            continues,
        } = reader.read("an entry")?;
        let is_decoded = STANDARD.decode_vec(&*stored, &mut bytes).is_ok();
        if seq != expected_seq {
            let reason =
                format!("is out of order: expected entry {expected_seq}, found entry {seq}");
            return Err(reader.build_error(&reason));
        }
        if bytes.len() > MAX_CHANGE_BYTES {
            return Err(
                reader.build_error(&format!("continues an entry past {MAX_CHANGE_BYTES} bytes"))
            );
        }
        if !is_decoded || !continues {
            let record = HistoryRecord::unpack(&bytes, NO_RUN_NUMBER)
                .ok()
                .filter(|_| is_decoded);
            return record.ok_or_else(|| reader.build_error("holds no entry that can be decoded"));
        }
    }
}

impl Workflows {
    /// Replays an [exported](Engine::export) history through these workflows, and names the first
    /// step that differs. It runs no effect, and holds one entry in memory at a time. `progress`
    /// receives the position in the history, and its length.
    ///
    /// # Errors
    /// If `file` is not such a history, or was edited or truncated. The error names the line.
    pub fn replay(
        &self,
        file: impl Read,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Replay, Error> {
        let (registry, mut reader) = (self.build_registry(Vec::new())?, LineReader::new(file));
        let format = reader.read::<FormatMarker>("a header")?.staterail_history;
        if !FORMATS.contains(&format) {
            let (oldest, newest) = FORMATS.into_inner();
            let reason = format!(
                "is of format {format}, and this release reads formats {oldest} to {newest}"
            );
            return Err(build_file_error(reason));
        }
        let header: Header = reader.parse("a header")?;
        let mut replayer = Replayer::new(&registry, &header.workflow);
        for seq in header.from..header.entries {
            replayer.replay_record(seq, &read_entry(&mut reader, seq)?);
            progress(seq + 1, header.entries);
        }
        let Footer { checkpoint } = reader.read("a footer")?;
        if reader.advance()? {
            return Err(reader.build_error("comes after the footer: a file holds one run"));
        }
        Ok(replayer.into_report(u64::from_str_radix(&checkpoint, 16).ok().map(Digest)))
    }

    /// Like [`replay`](Self::replay), given the file's path.
    ///
    /// # Errors
    /// As for `replay`, and if the file cannot be opened.
    pub fn replay_file(&self, path: impl AsRef<Path>) -> Result<Replay, Error> {
        let path = path.as_ref();
        let file = File::open(path).map_err(|error| {
            build_file_error(format!("{} cannot be opened: {error}", path.display()))
        })?;
        self.replay(file, |_, _| {})
    }
}
