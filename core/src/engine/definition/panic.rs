//! Contains the panics of users' code, which must affect no other run.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::engine::error::Error;

const MAX_MESSAGE_CHARS: usize = 1000;

/// Converts a panic to [`Error::Panicked`]. `code` must modify only copies of a run's state.
pub(crate) fn catch_user_panic<T>(code: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(|payload| Err(convert_panic(&*payload)))
}

#[cold]
fn convert_panic(payload: &(dyn Any + Send)) -> Error {
    let message = payload.downcast_ref::<String>().map(String::as_str);
    let message = message
        .or_else(|| payload.downcast_ref::<&str>().copied())
        .unwrap_or("no message");
    Error::Panicked {
        message: message.chars().take(MAX_MESSAGE_CHARS).collect(),
    }
}
