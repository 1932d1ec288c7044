//! The median time of one call through each interface that offers it, on a store with a usual number
//! of runs and on one with ten times that.
//!
//! A command's time includes starting its process and opening the store.

use std::pin::Pin;
use std::time::{Duration, Instant};

use axum::http::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use staterail::engine::{IdReuse, Query, Schedule, StartOptions};
use staterail::{Engine, Error, Io, States, any_visit, workflow};
use staterail_tests::bench::{self, compute_percentile, open_engine, round_figure, round_to_ms};

use crate::clients::{HttpClient, run_cli};
use crate::workflows::claim::Review;
use crate::workflows::{Claim, ClaimEvent};
use crate::{queues, run_concurrently};

pub const NAME: &str = "operations";

/// The number of runs in the inbox. As many wait in a queue, and there is a stream frame for every
/// 10 and a schedule for every 100.
const RUN_COUNTS: [u64; 2] = [2_000, 20_000];
const RUNS_PER_CUSTOMER: u64 = 20;
/// The calls through all interfaces must not outnumber the schedules of the smaller store.
const CALLS_PER_INTERFACE: u64 = 5;

type RustCall = fn(Engine, u64) -> Pin<Box<dyn Future<Output = Result<(), Error>>>>;

/// Each call has its own index, which replaces `$N` in a command or a request.
#[derive(Clone, Copy)]
enum Call {
    Rust(RustCall),
    Cli(&'static str),
    /// One request a line. `$SELECTION` is that field of the previous response.
    Http(&'static str),
}
use Call::{Cli, Http};

macro_rules! rust_call {
    (|$engine:ident, $index:pat_param| $body:expr) => {
        Call::Rust(|$engine, $index| {
            Box::pin(async move {
                let _result = $body;
                Ok(())
            })
        })
    };
}

/// A name, the growth to expect, and the calls. The growth is 10 where the job is proportional to the
/// store. Each row that writes to `new-$N` uses the result of the one before.
#[rustfmt::skip]
const OPERATIONS: &[(&str, u8, &[Call])] = &[
    ("find", 1, &[
        rust_call!(|engine, n| engine.find(&Query::new().equal(Claim::CUSTOMER_ID, n)).await?),
        Cli("list --workflow claim --where customer_id=$N"),
        Http("api/find?workflow=claim&where=customer_id%3D$N"),
    ]),
    ("find-page", 1, &[Http("runs?workflow=claim&where=customer_id%3D$N")]),
    ("inbox", 1, &[Http("api/inbox/runs")]),
    ("inbox-page", 1, &[Http("inbox")]),
    ("workers", 1, &[rust_call!(|engine, _| engine.list_workers().await?), Http("api/workers")]),
    ("queues", 10, &[rust_call!(|engine, _| engine.list_queues().await?), Cli("queues"), Http("api/queues")]),
    ("queue", 10, &[
        rust_call!(|engine, _| engine.describe_queue("render").await?),
        Cli("queues render"),
        Http("api/queue?name=render"),
    ]),
    ("fleet-page", 10, &[Http("fleet")]),
    ("schedules", 10, &[rust_call!(|engine, _| engine.list_schedules().await?), Cli("schedule list"), Http("api/schedules")]),
    ("schedule-pause", 1, &[
        rust_call!(|engine, n| engine.pause_schedule(&format!("daily-{n}")).await?),
        Cli("schedule pause daily-$N"),
        Http(r#"api/schedule/pause {"name": "daily-$N"}"#),
    ]),
    ("stream", 10, &[rust_call!(|engine, _| count_frames(&engine).await?), Cli("stream emitter")]),
    ("stream-sse", 10, &[rust_call!(|engine, _| read_sse_body(&engine).await)]),
    ("index-backfill-empty", 1, &[
        rust_call!(|engine, _| engine.backfill_indexes(|_, _| {}).await?),
        Cli("backfill"),
        Http("api/backfill {}"),
    ]),
    ("start-delayed", 1, &[
        rust_call!(|engine, n| start_claim(&engine, &format!("late-{n}"), StartOptions::new().delay(Duration::from_hours(1))).await?),
        Cli("start late-$N 0 --workflow claim --delay 1h"),
        Http(r#"api/start {"workflow": "claim", "id": "late-$N", "context": 0, "starts_at": 4102444800000}"#),
    ]),
    ("start", 1, &[
        rust_call!(|engine, n| start_claim(&engine, &format!("new-{n}"), StartOptions::new()).await?),
        Cli("start new-$N 0 --workflow claim"),
        Http(r#"api/start {"workflow": "claim", "id": "new-$N", "context": 0}"#),
    ]),
    (POSTGRES_OPERATION, 1, &[
        rust_call!(|engine, n| engine.prepare_send(any_visit(format!("new-{n}")), ClaimEvent::Approve)?),
        Cli("send new-$N approve --any-visit --sql"),
        Http(r#"api/send {"any_visit": "new-$N", "event": "approve", "prepare": true}"#),
    ]),
    ("send-at-step", 1, &[
        rust_call!(|engine, n| engine.send(any_visit(format!("new-{n}")), ClaimEvent::Approve).at_step(0).await?),
        Cli("send new-$N approve --any-visit --step 0"),
        Http(r#"api/send {"any_visit": "new-$N", "event": "approve", "step": 0}"#),
    ]),
    ("start-reusing-id", 1, &[
        rust_call!(|engine, n| start_claim(&engine, &format!("new-{n}"), StartOptions::new().id_reuse(IdReuse::AfterEnd)).await?),
        Cli("start new-$N 0 --workflow claim --id-reuse after-end"),
        Http(r#"api/start {"workflow": "claim", "id": "new-$N", "context": 0, "id_reuse": "after-end"}"#),
    ]),
    ("start-or-send", 1, &[
        rust_call!(|engine, n| engine.start_or_send::<Claim>(format!("new-{n}"), 0, Review, ClaimEvent::Approve).await?),
        Cli("start new-$N 0 --workflow claim --send approve"),
        Http(r#"api/start-or-send {"workflow": "claim", "id": "new-$N", "context": 0, "event": "approve"}"#),
    ]),
    ("delete", 1, &[
        rust_call!(|engine, n| engine.delete(&format!("new-{n}")).await?),
        Cli("delete new-$N --yes"),
        Http(r#"api/delete {"id": "new-$N"}"#),
    ]),
    ("bulk-terminate", 1, &[Http(r#"api/bulk/count?action=terminate&id_prefix=customer-$N/
        api/bulk/apply {"selection": $SELECTION, "reason": "benchmark"}"#)]),
];

/// The operation that SQLite does not offer.
const POSTGRES_OPERATION: &str = "prepare-send";

#[derive(States, Clone, Serialize, Deserialize)]
enum Emitter {
    #[state(initial)]
    Emitting,
    #[state(done)]
    Finished,
}

#[workflow(name = "emitter", context = u64)]
#[rustfmt::skip]
impl Emitter {
    #[effect(harmless)]
    async fn emit_frames(_: &emitter::Emitting, frame_count: &u64, io: Io) {
        (0..*frame_count).for_each(|index| io.emit(format!("frame {index}")));
    }
    #[on(emit_frames.ok)] fn finish(_: emitter::Emitting) -> emitter::Finished { emitter::Finished }
    #[on(emit_frames.err)] fn fail(_: emitter::Emitting) -> emitter::Finished { emitter::Finished }
}

async fn start_claim(engine: &Engine, run_id: &str, options: StartOptions) -> Result<(), Error> {
    engine
        .start_with::<Claim>(run_id, 0, Review, options)
        .await
        .map(drop)
}

async fn count_frames(engine: &Engine) -> Result<u64, Error> {
    let (mut frames, mut frame_count) = (engine.read_stream("emitter", None), 0);
    while frames.next_stored().await?.is_some() {
        frame_count += 1;
    }
    Ok(frame_count)
}

async fn read_sse_body(engine: &Engine) -> axum::body::Bytes {
    let response = engine
        .read_stream("emitter", None)
        .into_sse(&HeaderMap::new())
        .await;
    let body = axum::body::to_bytes(response.into_body(), usize::MAX).await;
    body.expect("the stream ends")
}

/// Returns a worker of every workflow in the store but the queued one.
async fn populate_store(url: &str, run_count: u64) -> Result<Engine, Error> {
    queues::enqueue_runs(url, run_count, |index| index / RUNS_PER_CUSTOMER).await;
    let mut builder = Engine::builder(url)
        .register::<Claim>(())
        .register::<Emitter>(());
    for index in 0..run_count / 100 {
        let schedule = Schedule::cron(&format!("daily-{index}"), "@daily", "UTC")?;
        builder = builder.schedule(schedule.start::<Claim>(|_| (0, Review)));
    }
    let engine = open_engine(builder).await;
    let run = engine.start::<Emitter>("emitter", run_count / 10, emitter::Emitting);
    run.await?.finished().await?;
    assert_eq!(count_frames(&engine).await?, run_count / 10);

    let client = engine.clone();
    let start_run = move |index| {
        let (client, customer_id) = (client.clone(), index / RUNS_PER_CUSTOMER);
        let run_id = format!("customer-{customer_id}/{index}");
        async move {
            client
                .start::<Claim>(run_id, customer_id, Review)
                .await
                .map(drop)
        }
    };
    run_concurrently(run_count, start_run).await?;
    Ok(engine)
}

struct Clients<'a> {
    url: &'a str,
    engine: Engine,
    http: HttpClient,
}

impl Clients<'_> {
    async fn make_call(&self, call: Call, index: u64) {
        let substitute_index = |text: &str| text.replace("$N", &index.to_string());
        match call {
            Call::Rust(call) => call(self.engine.clone(), index)
                .await
                .expect("the call succeeds"),
            Cli(command) => run_cli(self.url, &substitute_index(command)),
            Http(requests) => {
                let mut response = String::new();
                for request in substitute_index(requests).lines() {
                    let previous: Value = serde_json::from_str(&response).unwrap_or_default();
                    let request = request.replace("$SELECTION", &previous["selection"].to_string());
                    response = self.http.send_request(request.trim());
                }
            }
        }
    }

    async fn measure_median(&self, call: Call, interface_index: u64) -> Duration {
        let mut samples = Vec::new();
        for offset in 0..CALLS_PER_INTERFACE {
            let started_at = Instant::now();
            self.make_call(call, interface_index * CALLS_PER_INTERFACE + offset)
                .await;
            samples.push(started_at.elapsed());
        }
        compute_percentile(&mut samples, 50)
    }
}

pub async fn measure_all(store_kind: &str) {
    let stores = RUN_COUNTS.map(|_| bench::create_store(store_kind));
    let mut clients = Vec::new();
    for (store, run_count) in stores.iter().zip(RUN_COUNTS) {
        let engine = Box::pin(populate_store(store.url(), run_count)).await;
        let (url, engine) = (store.url(), engine.expect("the store is populated"));
        let http = HttpClient::start(&engine).await;
        clients.push(Clients { url, engine, http });
    }
    for &(name, expected_growth, calls) in OPERATIONS {
        if name == POSTGRES_OPERATION && store_kind != "postgres" {
            continue;
        }
        for (interface_index, &call) in (0..).zip(calls) {
            let small = clients[0].measure_median(call, interface_index).await;
            let large = clients[1].measure_median(call, interface_index).await;
            let interface = match call {
                Call::Rust(_) => "rust",
                Cli(_) => "cli",
                Http(_) => "http",
            };
            let line = json!({
                "feature": name,
                "interface": interface,
                "store": store_kind,
                "sizes": RUN_COUNTS,
                "of": "runs",
                "ms_per_call": ([small, large].map(round_to_ms)),
                "growth": round_figure(large.div_duration_f64(small)),
                "expected_growth": expected_growth,
            });
            println!("{line}");
        }
    }
}
