//! What deploys and upkeep need: the check, migrations, history files, forks and retention.

pub(super) mod backfill;
pub(super) mod check;
mod export;
pub(super) mod findings;
pub(super) mod fork;
pub(super) mod graph_registration;
mod history_file;
pub(super) mod migrate;
pub(super) mod prune;
mod run_scan;
