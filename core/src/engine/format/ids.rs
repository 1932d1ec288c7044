//! Generates and validates the IDs, keys and queue names that are stored.

use std::ops::Range;

use super::encoding::pack;
use crate::engine::error::Error;
use crate::store::{Name, NameHash, RunId, RunNumber, WorkerId};

/// Identifies a visit, an amendment, an effect invocation or a group of chunks within one run.
/// A later one is greater.
pub(crate) type LocalId = u64;

/// The stored name of the workflow `agent::Subagent`.
pub(crate) const SUBAGENT_WORKFLOW_NAME: &str = "staterail-subagent";

/// The longest ID, key or sender's name that a caller may pass.
const MAX_NAME_BYTES: usize = 512;
/// The longest ID that a store accepts. A child's ID is longer than its parent's.
const MAX_STORED_ID_BYTES: usize = 1024;
/// Marks the IDs and keys that the engine generates, so that no caller's can collide with them.
const RESERVED_CHAR: char = '~';

/// Separates the ID of an archived run from its number.
const ARCHIVE_SEPARATOR: &str = "~~";
/// The longest suffix of a generated child ID.
const MAX_CHILD_SUFFIX_BYTES: usize = 41;
/// The longest ID of a named child. It leaves space for either kind of suffix.
const MAX_NAMED_CHILD_ID_BYTES: usize = 960;

/// Begins both the ID and the workflow name of a schedule's run.
pub(crate) const SCHEDULE_PREFIX: &str = "schedule:";

/// Starts the name of each queue that the engine uses for itself.
pub(crate) const INTERNAL_QUEUE_PREFIX: char = '(';
/// The runs that lack only a worker's capacity. They are not due while they are in this queue, so
/// other runs' timers do not wait behind them.
pub(crate) const BACKLOG_QUEUE: &str = "(backlog)";
/// The parked runs that no worker could decode. Each worker tries them when it opens.
pub(crate) const UNREADABLE_QUEUE: &str = "(unreadable)";

/// The queue of the runs that other workers could not decode and passed on to `worker_id`.
pub(crate) fn format_handover_queue(worker_id: WorkerId) -> Name {
    format!("(worker {})", worker_id.0).into()
}

fn validate_text(what: &'static str, text: &str, max_bytes: usize) -> Result<(), Error> {
    let reason = match text.len() {
        0 => "is empty".to_owned(),
        length if length > max_bytes => {
            format!("is longer than {max_bytes} bytes: it has {length}")
        }
        _ if text.contains(char::is_control) => "contains a control character".to_owned(),
        _ => return Ok(()),
    };
    Err(Error::invalid(what, reason))
}

/// Validates a key or a name. `what` is the subject of the error message.
pub(crate) fn validate_name(what: &'static str, text: &str) -> Result<(), Error> {
    validate_text(what, text, MAX_NAME_BYTES)
}

/// Validates the ID of a run to look up.
pub(crate) fn parse_run_id(id: &str) -> Result<RunId, Error> {
    validate_text("the run ID", id, MAX_STORED_ID_BYTES).map(|()| id.into())
}

/// Validates the ID of a run to create.
pub(crate) fn parse_new_run_id(id: &str) -> Result<RunId, Error> {
    validate_name("the run ID", id)?;
    if id.contains(RESERVED_CHAR) {
        let reason = format!("{id:?} contains `{RESERVED_CHAR}`, which marks child runs");
        return Err(Error::invalid("the run ID", reason));
    }
    Ok(id.into())
}

/// A child's ID extends its parent's. Where that would be too long to store, a hash replaces the
/// part after the root's ID.
///
/// It includes the parent's number, because a deleted run's children may outlive it and its ID may
/// be used again.
pub(crate) fn format_child_id(
    parent_id: &str,
    parent_number: RunNumber,
    invocation_id: LocalId,
    item_index: u32,
) -> String {
    let short_number = parent_number.0 as u32;
    let suffix = format!("{RESERVED_CHAR}{short_number:08x}.{invocation_id}.{item_index}");
    if parent_id.len() + suffix.len() <= MAX_STORED_ID_BYTES {
        return format!("{parent_id}{suffix}");
    }
    abbreviate_id(parent_id) + &suffix
}

/// The ID that the root ancestor of the run was started under.
fn get_root_id(run_id: &str) -> &str {
    run_id.split(RESERVED_CHAR).next().unwrap_or_default()
}

/// Identifies the run's stream in a notification.
pub(crate) fn hash_root_id(run_id: &str) -> NameHash {
    NameHash::new(get_root_id(run_id))
}

fn abbreviate_id(run_id: &str) -> String {
    let root_id = get_root_id(run_id);
    let hash = blake3::hash(run_id.as_bytes()).to_hex();
    format!("{root_id}{RESERVED_CHAR}{}", &hash[..32])
}

/// Validates the name that a parent gives its child, and returns the child's ID.
pub(crate) fn format_named_child_id(parent_id: &str, name: &str) -> Result<String, Error> {
    validate_name("the child's name", name)?;
    if name.contains(RESERVED_CHAR) {
        let reason = format!("{name:?} contains `{RESERVED_CHAR}`");
        return Err(Error::invalid("the child's name", reason));
    }
    let id = format!("{parent_id}{RESERVED_CHAR}{name}");
    validate_text("the child's ID", &id, MAX_NAMED_CHILD_ID_BYTES).map(|()| id)
}

/// The ID of each child of a run starts with one of these. So may those of other descendants.
pub(crate) fn list_child_id_prefixes(parent_id: &str) -> Vec<String> {
    let parent_id = strip_archive_suffix(parent_id);
    let may_abbreviate = parent_id.len() + MAX_CHILD_SUFFIX_BYTES > MAX_STORED_ID_BYTES;
    let stems = [
        Some(parent_id.to_owned()),
        may_abbreviate.then(|| abbreviate_id(parent_id)),
    ];
    let stems = stems.into_iter().flatten();
    stems.map(|stem| format!("{stem}{RESERVED_CHAR}")).collect()
}

/// In a scan of the IDs that have a prefix from [`list_child_id_prefixes`], where to continue if
/// `id` is that of a child's descendant.
pub(crate) fn skip_descendants(id: &[u8], prefix_len: usize) -> Option<Vec<u8>> {
    const RESERVED_BYTE: u8 = RESERVED_CHAR as u8;
    let mut name = id.get(prefix_len..)?.iter();
    let child_len = prefix_len + name.position(|&byte| byte == RESERVED_BYTE)?;
    // The child's archived runs lie among its descendants.
    let suffix = match *name.next()? {
        ..RESERVED_BYTE => ARCHIVE_SEPARATOR.as_bytes(),
        RESERVED_BYTE => return None,
        _ => &[RESERVED_BYTE + 1],
    };
    Some([&id[..child_len], suffix].concat())
}

/// The range of the IDs that start with `prefix`.
pub(crate) fn compute_prefix_range(prefix: &str) -> Range<String> {
    let mut end = prefix.trim_end_matches(char::MAX).to_owned();
    match end.pop().and_then(|last| (last..=char::MAX).nth(1)) {
        Some(next) => end.push(next),
        // This is longer than any ID.
        None => end = char::MAX.to_string().repeat(MAX_STORED_ID_BYTES / 4 + 1),
    }
    prefix.to_owned()..end
}

/// The ID that an ended run gets when another takes its own.
pub(crate) fn format_archived_id(run_id: &str, run_number: RunNumber) -> String {
    format!("{run_id}{ARCHIVE_SEPARATOR}{}", run_number.0)
}

/// The ID that a run was started under.
fn strip_archive_suffix(run_id: &str) -> &str {
    let parts = run_id.split_once(ARCHIVE_SEPARATOR);
    parts.map_or(run_id, |(original_id, _)| original_id)
}

/// Where the deduplication key of a start is stored among those of the run's events.
pub(crate) fn format_start_key(dedup_key: &str) -> String {
    format!("{RESERVED_CHAR}start:{dedup_key}")
}

/// The deduplication key of a held event whose sender gave none.
pub(crate) fn generate_dedup_key(nonce: u64) -> String {
    format!("{RESERVED_CHAR}{nonce:016x}")
}

/// The idempotency key of an effect invocation, or with `item_index`, of one item of a fan-out.
pub(crate) fn compute_idempotency_key(
    run_id: &str,
    run_number: RunNumber,
    invocation_id: LocalId,
    item_index: Option<u32>,
) -> String {
    let run_id = strip_archive_suffix(run_id);
    let hash = blake3::hash(&pack(&(run_id, run_number, invocation_id))).to_hex();
    let key = &hash[..32];
    item_index.map_or_else(|| key.to_owned(), |index| format!("{key}-{index}"))
}

/// The item index in a key from [`compute_idempotency_key`], if it has one.
pub(crate) fn parse_item_index(idempotency_key: &str) -> Option<u32> {
    idempotency_key.split_once('-')?.1.parse().ok()
}
