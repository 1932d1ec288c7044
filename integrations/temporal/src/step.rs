//! Computes one step. It has no side effects, so Temporal may run it twice.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use staterail::graph::Safety;
use staterail::{Doubt, Failure, Outcome, Progress, Snapshot, Stored, Timestamp};

use crate::protocol::{
    Checkpoint, MAX_VALUE_BYTES, StepInput, StepRequest, StepResult, encode_value,
};

pub fn decode_value<T: DeserializeOwned>(name: &str, value: &Value) -> Result<T, String> {
    T::deserialize(value).map_err(|error| format!("cannot decode the {name}: {error}"))
}

pub fn build_checkpoint<W: Stored>(snapshot: &Snapshot<W>, step: u64) -> StepResult {
    let encoded = encode_value("snapshot", snapshot, MAX_VALUE_BYTES)?;
    // JSON cannot represent every value, such as NaN. Storing one would make the run unreadable.
    decode_value::<Snapshot<W>>("new snapshot", &encoded)?;
    Ok(Checkpoint {
        snapshot: encoded,
        step,
        pending_effect: snapshot.effects().first().map(|&name| name.into()),
        next_deadline: snapshot.timers().map(|(_, deadline)| deadline).min(),
        has_ended: matches!(snapshot.progress(), Progress::Done | Progress::Failed),
    })
}

pub fn compute_step<W: Stored>(request: &StepRequest) -> StepResult {
    let StepRequest {
        checkpoint,
        input,
        now,
    } = request;
    let mut snapshot: Snapshot<W> = decode_value("snapshot", &checkpoint.snapshot)?;

    // A step fires the timers of one deadline, so that the effects that they start run before the
    // next. An outcome precedes a timer that came due during its attempt, and would discard it.
    let time: Timestamp = match (input, checkpoint.next_deadline) {
        (_, None) => *now,
        (StepInput::Timer, Some(deadline)) => deadline,
        (_, Some(deadline)) => (*now).min(deadline - Duration::from_millis(1)),
    };
    snapshot
        .advance(time)
        .map_err(|refused| refused.to_string())?;

    let result = match input {
        StepInput::Timer => Ok(()),
        StepInput::Event(event) => snapshot.step(decode_value::<W::Event>("event", event)?),
        StepInput::Outcome(outcome) => {
            let effect_name = checkpoint
                .pending_effect
                .as_deref()
                .ok_or("no effect is pending")?;
            let outcome = outcome
                .clone()
                .unwrap_or_else(|| build_lost_outcome::<W>(effect_name));
            return apply_outcome(snapshot, effect_name, &outcome, checkpoint.step + 1);
        }
    };
    result.map_err(|refused| refused.to_string())?;
    build_checkpoint(&snapshot, checkpoint.step + 1)
}

/// An outcome enum's JSON is an object whose one key is the effect's name.
fn apply_outcome<W: Stored>(
    mut snapshot: Snapshot<W>,
    effect_name: &str,
    outcome: &Value,
    step: u64,
) -> StepResult {
    let Some(payload) = outcome.get(effect_name) else {
        return Err(format!(
            "the outcome is not one of the pending effect `{effect_name}`"
        ));
    };
    let result = snapshot.settle(decode_value("outcome", outcome)?);
    // An effect that is still pending would start again, although it may have had its side effect.
    let is_in_doubt = payload.get("unknown").is_some() && snapshot.effects().contains(&effect_name);
    if is_in_doubt {
        return Err(format!("effect `{effect_name}` is in doubt"));
    }
    result.map_err(|refused| refused.to_string())?;
    build_checkpoint(&snapshot, step)
}

/// Builds the outcome of an attempt that panicked, timed out or lost its worker.
fn build_lost_outcome<W: Stored>(effect_name: &str) -> Value {
    let mut effects = W::graph().effects.into_iter();
    let is_harmless = effects.any(|it| it.name == effect_name && it.safety == Safety::Harmless);
    let outcome: Outcome<(), ()> = if is_harmless {
        Outcome::Err(Failure::Crashed)
    } else {
        Outcome::Unknown(Doubt::Crashed)
    };
    json!({ effect_name: outcome })
}
