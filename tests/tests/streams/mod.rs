//! Stream frames: what is stored, who can read it, and when it is deleted.

mod failures;
mod fixture;
mod privacy;
mod reading;
mod sse;
mod storage;
