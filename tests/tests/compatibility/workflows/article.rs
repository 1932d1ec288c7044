//! Regions, a join, both kinds of history state, and an effect whose edges are internal transitions.

use serde::{Deserialize, Serialize};
use staterail::{DeepHistory, History, Io, States, workflow};

use self::{article::*, legal::*, stage::*, writing::*};
use crate::compatibility::services::{MockError, MockServices, call_service};

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Article {
    #[state(initial, nested)]
    Open(Stage),
    Paused,
    #[state(done)]
    Published {
        text: String,
    },
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Stage {
    #[state(initial, parallel)]
    Preparing(Writing, Legal),
    Proofing {
        text: String,
    },
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Writing {
    #[state(initial)]
    Typing { text: String },
    #[state(done)]
    Written { text: String },
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Legal {
    #[state(initial)]
    Checking,
    #[state(done)]
    Cleared,
}

/// The context is the number of `write` events.
#[workflow(name = "article", context = u32, services = MockServices)]
impl Article {
    #[on]
    fn write(state: &mut Typing, edit_count: &mut u32, words: String) {
        state.text += &words;
        *edit_count += 1;
    }
    #[on]
    fn finish(state: Typing) -> Written {
        Written { text: state.text }
    }

    #[effect(retry(attempts = 2, backoff = "10ms"))]
    async fn notify(_: &Checking, edit_count: &u32, io: Io<MockServices>) -> Result<(), MockError> {
        call_service(&io, "notify", edit_count).await
    }
    #[on(notify.ok)]
    fn notified(_: &mut Checking) {}
    #[on(notify.err)]
    fn not_notified(_: &mut Checking) {}
    #[on(notify.unknown)]
    fn possibly_notified(_: &mut Checking) {}
    #[on]
    fn clear(_: Checking) -> Cleared {
        Cleared
    }

    #[auto]
    fn join(state: Written, _: Cleared) -> Proofing {
        Proofing { text: state.text }
    }
    #[on]
    fn publish(state: Proofing) -> Published {
        Published { text: state.text }
    }

    #[on]
    fn pause(_: Open) -> Paused {
        Paused
    }
    #[on]
    fn resume(_: Paused) -> DeepHistory<Open> {
        DeepHistory::new()
    }
    #[on]
    fn resume_stage(_: Paused) -> History<Open> {
        History::new()
    }
}
