//! Detecting that a worker's process has exited, without waiting for its lease to expire.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use super::setup::append_suffix;
use crate::store::{StoreError, StoreResult, WorkerId};

/// A worker is alive for as long as this is kept.
pub type LivenessGuard = Box<dyn Send>;

/// Used only under the database's write lock, so two processes never probe a lock at once.
pub enum Liveness {
    /// Each worker locks a file beside this database, and the system unlocks it if the process exits.
    FileLocks(PathBuf),
    Handles(BTreeMap<WorkerId, Weak<()>>),
}

impl Liveness {
    pub fn in_memory() -> Self {
        Self::Handles(BTreeMap::new())
    }

    pub fn register(&mut self, worker_id: WorkerId) -> StoreResult<LivenessGuard> {
        match self {
            Self::FileLocks(database) => {
                let path = get_lock_path(database, worker_id);
                let convert_error = |error: std::io::Error| match error.kind() {
                    ErrorKind::StorageFull => StoreError::Full,
                    _ => StoreError::Unavailable(format!("{}: {error}", path.display())),
                };
                let file = File::create(&path).map_err(convert_error)?;
                file.try_lock()
                    .map_err(|error| convert_error(error.into()))?;
                Ok(Box::new(file))
            }
            Self::Handles(handles) => {
                let guard = Arc::new(());
                handles.insert(worker_id, Arc::downgrade(&guard));
                Ok(Box::new(guard))
            }
        }
    }

    /// A file that is missing proves nothing, since anyone could have deleted it.
    pub fn has_exited(&self, worker_id: WorkerId) -> bool {
        match self {
            Self::FileLocks(database) => File::open(get_lock_path(database, worker_id))
                .is_ok_and(|file| file.try_lock_shared().is_ok()),
            Self::Handles(handles) => handles.get(&worker_id).and_then(Weak::upgrade).is_none(),
        }
    }

    pub fn deregister(&mut self, worker_id: WorkerId) {
        match self {
            // A file left behind is harmless: no ID is used again.
            Self::FileLocks(database) => drop(fs::remove_file(get_lock_path(database, worker_id))),
            Self::Handles(handles) => drop(handles.remove(&worker_id)),
        }
    }
}

fn get_lock_path(database: &Path, worker_id: WorkerId) -> PathBuf {
    append_suffix(database, &format!("-worker-{}", worker_id.0))
}
