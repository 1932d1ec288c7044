//! The mock services that effects call. They record what each call really did.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer, ser};
use staterail::store::Millis;
use staterail::store::internal::WorkerId;
use staterail::{Advice, Io, Retryable, Usage};

use super::config::Scenario;
use super::database::LogPosition;
use super::invariants::{check_call_end, check_call_start};
use super::process::Process;
use super::state::Simulation;
use super::workflows::EffectSpec;
use super::workflows::payroll::TRANSFER;

/// Shorter than the round trip of the client in [`Scenario::BusyRun`]. It is constant, so that
/// concurrent items share a commit.
const TRANSFER_DURATION_MS: Millis = 80;

/// What an effect returns. It fails to serialize if it contains `false`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MockOutput(#[serde(serialize_with = "serialize_if_true")] bool);

#[allow(
    clippy::trivially_copy_pass_by_ref,
    reason = "serde passes a reference"
)]
fn serialize_if_true<S: Serializer>(is_storable: &bool, serializer: S) -> Result<S::Ok, S::Error> {
    if *is_storable {
        serializer.serialize_bool(true)
    } else {
        Err(ser::Error::custom("simulated"))
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum MockError {
    Busy,
    RateLimited,
    Denied,
    ConnectionReset,
}

impl Retryable for MockError {
    fn advice(&self) -> Advice {
        match self {
            Self::Busy => Advice::Retry,
            Self::RateLimited => Advice::RetryAfter(Duration::from_millis(700)),
            Self::Denied => Advice::GiveUp,
            Self::ConnectionReset => Advice::Unknown,
        }
    }
}

impl fmt::Display for MockError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

/// One attempt of an effect, as the service saw it.
#[derive(Clone, Debug)]
pub struct Call {
    pub run_id: String,
    pub effect: EffectSpec,
    /// The workflow's own identifier of the visit.
    pub visit_id: u32,
    pub item_index: Option<u32>,
    pub idempotency_key: String,
    pub attempt_number: u32,
    pub compensated_keys: Vec<String>,
    /// The length of the run's history when the call started.
    pub entry_count: usize,
    pub position: LogPosition,
    pub has_acted: bool,
    /// The lease that it runs under. `None` once it has ended.
    pub lease: Option<WorkerId>,
}

#[derive(Clone, Copy, Debug)]
enum MockBehavior {
    Succeed,
    Fail(MockError),
    Hang,
    Panic,
    ReturnUnstorable,
    CrashProcess,
    PauseProcess,
}

#[derive(Clone)]
pub struct MockServices(pub Arc<Process>);

/// Marks a call as ended, also when its future is dropped.
struct CallGuard<'a> {
    process: &'a Process,
    call_index: usize,
}

impl Drop for CallGuard<'_> {
    fn drop(&mut self) {
        let run_id = {
            let call = &mut self.process.sim.lock_state().calls[self.call_index];
            call.lease = None;
            call.run_id.clone()
        };
        check_call_end(self.process, &run_id);
    }
}

pub async fn call_service(
    io: &Io<MockServices>,
    effect: EffectSpec,
    visit_id: u32,
    item_index: Option<u32>,
) -> Result<MockOutput, MockError> {
    let (process, sim) = (&*io.0, &*io.0.sim);
    let entry_count =
        (process.database.lock_log().runs.get(io.run_id())).map_or(0, |run| run.history.len());
    let call = Call {
        run_id: io.run_id().to_owned(),
        effect,
        visit_id,
        item_index,
        idempotency_key: io.key().to_owned(),
        attempt_number: io.attempt(),
        compensated_keys: io.undoes(),
        entry_count,
        position: process.database.get_position(),
        has_acted: false,
        lease: process.lock_state().run_leases.get(io.run_id()).copied(),
    };
    let (behavior, will_act) = sample_behavior(sim, &call);
    process.log(format_args!("{behavior:?}, acts: {will_act}, {call:?}"));
    check_call_start(process, &call).await;
    let guard = {
        let calls = &mut sim.lock_state().calls;
        calls.push(call);
        CallGuard {
            process,
            call_index: calls.len() - 1,
        }
    };
    if effect.queue.is_some() {
        // Its writes race with the attempt's end, and with whatever else writes the run.
        _ = io.heartbeat(io.attempt()).await;
    }
    io.record_usage(Usage {
        input_tokens: 1,
        ..Usage::default()
    });

    let (request_ms, response_ms) = match effect {
        TRANSFER => (TRANSFER_DURATION_MS..=TRANSFER_DURATION_MS, 0..=0),
        _ => (0..=150, 0..=if sim.sample_bool(20) { 1_200 } else { 150 }),
    };
    process.wait_until_running().await;
    sim.sleep_ms(request_ms).await;
    sim.lock_state().calls[guard.call_index].has_acted = will_act;
    match behavior {
        MockBehavior::CrashProcess => process.crash(),
        MockBehavior::PauseProcess => process.pause(),
        _ => {}
    }
    sim.sleep_ms(response_ms).await;
    process.wait_until_running().await;
    match behavior {
        MockBehavior::Fail(error) => Err(error),
        MockBehavior::Hang => std::future::pending().await,
        // Unlike `panic!`, this prints nothing.
        MockBehavior::Panic => std::panic::resume_unwind(Box::new("simulated")),
        MockBehavior::ReturnUnstorable => Ok(MockOutput(false)),
        _ => Ok(MockOutput(true)),
    }
}

/// Returns how `call` ends, and whether its side effect happens.
fn sample_behavior(sim: &Simulation, call: &Call) -> (MockBehavior, bool) {
    use MockBehavior::{CrashProcess, Fail, Hang, Panic, PauseProcess, ReturnUnstorable, Succeed};

    let config = &sim.config;
    if config.has_scenario(Scenario::LargeFanOut) && call.attempt_number == 1 && sim.sample_bool(97)
    {
        return (Fail(MockError::ConnectionReset), sim.sample_bool(60));
    }
    // It is still running when the run is terminated.
    if config.has_scenario(Scenario::BusyRun) && call.item_index == Some(0) {
        return (Hang, true);
    }
    if sim.have_faults_stopped() || !sim.sample_bool(config.effect_fault_rate) {
        return (Succeed, true);
    }
    // A pause leads to a late outcome only if another worker can take over.
    if config.worker_count > 1 && sim.sample_bool(15) {
        return (PauseProcess, true);
    }
    let may_act = sim.sample_bool(60);
    sim.sample_item(&[
        (Fail(MockError::Busy), false),
        (Fail(MockError::Busy), false),
        (Fail(MockError::RateLimited), false),
        (Fail(MockError::Denied), false),
        (Fail(MockError::ConnectionReset), may_act),
        (Hang, may_act),
        (Panic, may_act),
        (CrashProcess, may_act),
        (PauseProcess, true),
        (ReturnUnstorable, true),
    ])
    .unwrap()
}
