//! An event that a model has chosen.

use core::fmt;

use serde::{Deserialize, Serialize};

use super::workflow::{Workflow, event_name};

/// One of the `#[on(model)]` events of `W`.
///
/// When an effect succeeds with a choice, the workflow takes that event in place of an `ok` edge.
/// If it refuses the event, the effect fails with [`Failure::Refused`](crate::Failure::Refused).
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
#[serde(bound(
    serialize = "W::Event: Serialize",
    deserialize = "W::Event: Deserialize<'de>"
))]
pub struct Choice<W: Workflow>(W::Event);

impl<W: Workflow> Choice<W> {
    /// `event` as a choice, if a model may choose it.
    pub fn new(event: W::Event) -> Option<Self> {
        W::TABLE.events[W::event_id(&event)]
            .model
            .then_some(Self(event))
    }

    /// The chosen event.
    pub fn event(&self) -> &W::Event {
        &self.0
    }
}

impl<W: Workflow<Event: Clone>> Clone for Choice<W> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<W: Workflow> fmt::Debug for Choice<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Choice({})", event_name::<W>(&self.0))
    }
}
