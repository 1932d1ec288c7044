//! The workload: users and operators whose requests are delayed, duplicated and retried.

use std::sync::Arc;

use serde_json::{Value, json};
use staterail::engine::{Park, Resolution, RunView, Stage};
use staterail::{Error, any_visit};
use tokio::task::JoinSet;

use super::config::{Build, Scenario};
use super::process::select_process;
use super::requests::{Command, Event, Request, Response, Route, SeenRun, submit_request};
use super::state::Simulation;
use super::workflows::RunContext;
use super::workflows::contract::REGIONS;
use super::workflows::invoice::build_terms;

const MAX_TRIES: u32 = 4;
/// Each request is delayed by up to one of these.
const MAX_DELAYS_MS: [u64; 5] = [0, 20, 20, 300, 2_000];

/// Returns when the faults have stopped and every request has its response.
pub async fn run_clients(sim: Arc<Simulation>) {
    let (config, mut tasks) = (&sim.config, JoinSet::new());
    for (index, &workflow) in config.workflows.iter().enumerate() {
        let run_id = format!("{workflow}-{index}").into();
        spawn_request(
            &sim,
            &mut tasks,
            &Request::new(&run_id, generate_start(&sim, workflow), None),
        );
    }
    let mut event_count = 0;
    while !sim.have_faults_stopped() {
        let has_events_left = event_count < config.max_event_count;
        sim.sleep_ms(0..=if has_events_left { 500 } else { 1_500 })
            .await;
        let database = sim.get_database();
        let Some(run_id) = sim.sample_item(&database.list_run_ids()) else {
            continue;
        };
        let view = database.observer.show(&run_id).await.unwrap();
        let seen = SeenRun::new(&view, database.get_position());
        if let Some(command) = generate_admin_command(&sim, &view) {
            let request = Request {
                is_pinned: sim.sample_bool(30),
                ..Request::new(&run_id, command, Some(seen))
            };
            spawn_request(&sim, &mut tasks, &request);
        }
        if !has_events_left || !view.summary.status.is_live() && sim.sample_bool(70) {
            continue;
        }
        // Two users may act on the same view.
        for _ in 0..if sim.sample_bool(30) { 2 } else { 1 } {
            let name = sample_event_name(&sim, &view);
            let request = generate_event(&sim, &view, seen, name, event_count);
            spawn_request(&sim, &mut tasks, &request);
            event_count += 1;
        }
        if !config.has_scenario(Scenario::Outage) && sim.sample_bool(4) {
            let sim = sim.clone();
            tasks.spawn(async move { select_process(&sim, |_| true).await.shut_down().await });
        }
    }
    tasks.join_all().await;
}

fn generate_start(sim: &Simulation, workflow: &'static str) -> Command {
    let context = RunContext {
        visit_count: sim.sample_range(0..=14) as u32,
        padding: " ".repeat(if sim.sample_bool(25) { 600 } else { 0 }),
        ..RunContext::default()
    };
    let state = match workflow {
        "invoice" => json!({ "Review": { "terms": { "cents": 0 } } }),
        _ => Value::Null,
    };
    Command::Start {
        workflow,
        context: json!(context),
        state,
    }
}

/// An operator looks up what an effect really did before resolving it.
fn generate_admin_command(sim: &Simulation, view: &RunView) -> Option<Command> {
    if sim.sample_bool(1) {
        return Some(Command::Terminate);
    }
    if view.parked == Some(Park::CrashLoop) {
        return Some(Command::Retry);
    }
    // The items of a large fan-out have to accumulate.
    let rate = if sim.config.has_scenario(Scenario::LargeFanOut) {
        10
    } else {
        70
    };
    let mut attempts = view.effects.iter().flat_map(|effect| &effect.attempts);
    let stalled =
        attempts.find(|attempt| matches!(attempt.stage, Stage::InDoubt(_) | Stage::Unstorable(_)));
    let idempotency_key = stalled.filter(|_| sim.sample_bool(rate))?.key.clone();
    if sim.sample_bool(50) {
        return Some(Command::Retry);
    }
    let has_acted = (sim.lock_state().calls.iter())
        .any(|call| call.idempotency_key == idempotency_key && call.has_acted);
    let resolution = if has_acted {
        Resolution::Succeeded(json!(true))
    } else {
        Resolution::Failed("the service has no record of it".into())
    };
    Some(Command::Resolve {
        idempotency_key,
        resolution,
    })
}

fn sample_event_name(sim: &Simulation, view: &RunView) -> &'static str {
    let is_active = |state: &str| {
        view.active
            .iter()
            .any(|active| active.name.ends_with(state))
    };
    let names: &[_] = match &*view.summary.version.workflow {
        "order" => &["paid", "paid", "paid", "paid", "cancel"],
        "article" if is_active("Review") => &["approve", "approve", "revise", "revise", "pause"],
        "article" if is_active("Paused") => &["resume"],
        "article" => &["comment", "comment", "comment", "pause"],
        "contract" => &["clear", "clear", "clear", "reopen", "reopen", "sign"],
        "invoice" => &["approve", "amend", "amend", "amend", "resubmit"],
        "payroll" => &["comment"],
        _ => &["replan"],
    };
    sim.sample_item(names).unwrap()
}

pub fn generate_event(
    sim: &Simulation,
    view: &RunView,
    seen: SeenRun,
    name: &'static str,
    event_index: u32,
) -> Request {
    let workflow = &*view.summary.version.workflow;
    // An approval always carries a token. That of any active state covers what its sender saw.
    let needs_token =
        name == "approve" || sim.sample_bool(if workflow == "contract" { 90 } else { 50 });
    let target_state = sim.sample_item(&view.active).filter(|_| needs_token);
    let mut route = Route::Any;
    let fields = match (workflow, name) {
        ("article", "approve") => json!({ "seen_visit": view.context["visit_count"] }),
        ("invoice", "approve") => {
            let cents = view.state.pointer("/Review/terms/cents");
            json!({ "seen_cents": cents.unwrap_or(&json!(u32::MAX)) })
        }
        ("invoice", _) => {
            let has_new_field = sim.sample_bool(40);
            if has_new_field {
                route = Route::MinBuild(Build::Current);
            }
            json!({ "terms": build_terms(event_index, has_new_field) })
        }
        ("contract", "clear" | "reopen") => {
            let state_name = target_state.as_ref().map_or("", |state| &state.name);
            json!({ "region": REGIONS.into_iter().find(|region| state_name.contains(region)) })
        }
        _ => Value::Null,
    };
    // Some keys were used for another event before.
    let key_index = event_index - u32::from(event_index > 0 && sim.sample_bool(8));
    let command = Command::Send {
        target: target_state
            .map_or_else(|| any_visit(&view.summary.id), |state| state.token.into()),
        event: Event { name, fields },
        dedup_key: sim.sample_bool(80).then(|| format!("key-{key_index}")),
    };
    Request {
        route,
        is_pinned: sim.sample_bool(10),
        ..Request::new(&view.summary.id, command, Some(seen))
    }
}

/// Submits `request` after a delay. If it is idempotent, it may be duplicated and is retried.
pub fn spawn_request(sim: &Arc<Simulation>, tasks: &mut JoinSet<()>, request: &Request) {
    for _ in 0..if request.is_idempotent() && sim.sample_bool(35) {
        2
    } else {
        1
    } {
        let (sim, request) = (sim.clone(), request.clone());
        tasks.spawn(async move {
            sim.sleep_ms(0..=sim.sample_item(&MAX_DELAYS_MS).unwrap())
                .await;
            retry_request(&sim, request).await;
        });
    }
}

async fn retry_request(sim: &Simulation, request: Request) {
    for _ in 0..if request.is_idempotent() {
        MAX_TRIES
    } else {
        1
    } {
        match submit_request(sim, request.clone()).await {
            Response::Unconfirmed | Response::Rejected(Error::Store(_)) => {
                sim.sleep_ms(0..=300).await
            }
            _ => return,
        }
    }
}
