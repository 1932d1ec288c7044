//! The external system of the workflows. It records each call, and always succeeds.

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use staterail::Io;

/// The errors that effects returned to release 0.1.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MockError {
    Declined,
    Throttled,
    ConnectionLost,
}

/// One attempt of an effect, as the external system saw it.
#[derive(Clone, Debug, Deserialize)]
pub struct Call {
    pub run_id: String,
    pub effect: String,
    pub input: String,
    pub key: String,
    pub attempt: u32,
    pub compensated_keys: Vec<String>,
}

#[derive(Clone, Default)]
pub struct MockServices(Arc<Mutex<Vec<Call>>>);

impl MockServices {
    pub fn list_calls(&self) -> Vec<Call> {
        self.0.lock().unwrap().clone()
    }
}

pub async fn call_service(
    io: &Io<MockServices>,
    effect: &str,
    input: impl ToString,
) -> Result<(), MockError> {
    io.0.lock().unwrap().push(Call {
        run_id: io.run_id().into(),
        effect: effect.into(),
        input: input.to_string(),
        key: io.key().into(),
        attempt: io.attempt(),
        compensated_keys: io.undoes(),
    });
    Ok(())
}
