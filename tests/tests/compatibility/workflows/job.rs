//! Runs that a faulty build parked. This is the corrected build, with the same graph.

use serde::{Deserialize, Serialize};
use staterail::{Failure, Io, States, workflow};

use self::job::*;
use crate::compatibility::services::{MockError, MockServices, call_service};

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Job {
    #[state(initial)]
    Computing,
    Checking {
        output: u32,
    },
    #[state(done)]
    Computed {
        output: u32,
    },
    #[state(failed)]
    Failed {
        failure: Failure<MockError>,
    },
    #[state(failed)]
    Stopped,
}

/// The context is the input.
#[workflow(name = "job", context = u32, services = MockServices)]
impl Job {
    #[effect(harmless)]
    async fn compute(_: &Computing, input: &u32, io: Io<MockServices>) -> Result<u32, MockError> {
        call_service(&io, "compute", input).await.map(|()| *input)
    }
    #[on(compute.ok)]
    fn computed(_: Computing, output: u32) -> Checking {
        Checking { output }
    }
    #[on(compute.err, max = 3)]
    fn try_again(_: Computing) -> Computing {
        Computing
    }
    #[on(compute.err)]
    fn give_up(_: Computing, failure: Failure<MockError>) -> Failed {
        Failed { failure }
    }
    #[on]
    fn stop(_: Computing) -> Stopped {
        Stopped
    }

    #[guard]
    fn is_positive(state: &Checking) -> bool {
        state.output > 0
    }
    #[auto(guard = is_positive)]
    fn accept(state: Checking) -> Computed {
        Computed {
            output: state.output,
        }
    }
}
