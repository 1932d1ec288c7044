//! Tests for workflows, on the real engine and a simulated clock.
//!
//! Start with [`Kit`]. A [`Tour`] finds paths that take every transition.

// `environment` implements the engine's hooks. `kit` and `tour` are the public API.
mod clock;
mod coverage;
mod crash;
mod describe;
mod environment;
mod idle;
mod kit;
mod stub;
mod thread;
mod tour;
mod transaction;

use std::fs;
use std::path::Path as FilePath;

pub use self::coverage::Coverage;
pub use self::kit::Kit;
pub use self::stub::{Call, Stub};
pub use self::tour::{Path, Tour};
use crate::engine::Workflows;

/// Runs a future to completion, for a plain `#[test]`.
///
/// # Panics
/// If it is called from async code.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    thread::build_runtime(|| {}).block_on(future)
}

/// Checks that the current code takes the same steps as each [exported](crate::Engine::export) history
/// in a directory. Files whose names begin with a dot are skipped.
///
/// ```
/// use staterail::engine::Workflows;
/// use staterail::testing::assert_replays;
///
/// fn check_recorded_histories<W: staterail::Stored>() {
///     assert_replays(&Workflows::new().register::<W>(), "tests/histories");
/// }
/// ```
///
/// # Panics
/// If `directory` has no history, or any replays differently. It names each first differing step.
#[track_caller]
pub fn assert_replays(workflows: &Workflows, directory: impl AsRef<FilePath>) {
    let directory = directory.as_ref();
    let entries = match fs::read_dir(directory).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(entries) => entries,
        Err(error) => panic!("{} cannot be listed: {error}", directory.display()),
    };
    let mut files: Vec<_> = (entries.iter())
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
        .map(fs::DirEntry::path)
        .collect();
    assert!(
        !files.is_empty(),
        "{} holds no history",
        directory.display()
    );
    files.sort();
    let failures: Vec<_> = (files.iter())
        .filter_map(|file| match workflows.replay_file(file) {
            Ok(replay) if replay.agrees() => None,
            Ok(replay) => Some(format!("{}: {replay}", file.display())),
            Err(error) => Some(format!("{}: {error}", file.display())),
        })
        .collect();
    assert!(
        failures.is_empty(),
        "{} of {} histories do not replay:\n{}",
        failures.len(),
        files.len(),
        failures.join("\n")
    );
}
