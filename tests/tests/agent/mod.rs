//! The agent loop, on the store that `STATERAIL_TEST_STORE` names.

mod approvals;
mod crashes;
mod fixture;
mod interruptions;
mod limits;
mod messages;
mod providers;
mod subagents;
mod tools;
