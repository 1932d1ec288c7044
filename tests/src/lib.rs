//! What the test suites and benchmarks share.

pub mod bench;
mod both_stores;
#[cfg(feature = "web")]
pub mod browser;
#[cfg(doctest)]
mod manual;
pub mod process;
#[cfg(feature = "llm")]
#[expect(missing_docs, reason = "a test double")]
pub mod provider;
pub mod scratch;
#[expect(missing_docs, reason = "a test double")]
pub mod services;
pub mod store;
mod wait;

#[doc(hidden)]
pub use self::both_stores::TestOutcome;
pub use self::wait::{Probe, try_wait_until, wait_until, wait_until_blocking};

/// Corrupts `bytes` in one of the ways that a MessagePack decoder must reject.
pub fn corrupt_bytes(bytes: &mut Vec<u8>, rng: &mut fastrand::Rng) {
    let index = rng.usize(..bytes.len());
    match rng.u8(..5) {
        0 => bytes.truncate(index),
        1 => bytes[index] = rng.u8(..),
        2 => bytes[index] ^= 1 << rng.u8(..8),
        // A list, map, text or run of bytes that claims to be four gigabytes long.
        3 => drop(bytes.splice(
            index..index,
            [[0xdd, 0xdf, 0xdb, 0xc6][rng.usize(..4)], 255, 255, 255, 255],
        )),
        // Nested lists.
        _ => drop(bytes.splice(index..index, vec![0x91; 5000])),
    }
}
