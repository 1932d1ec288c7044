//! Spans and metrics.

use std::fmt::{self, Write};
use std::sync::{Arc, Mutex};

use metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, SharedString, Unit,
};
use serde::{Deserialize, Serialize};
use staterail::engine::Queue;
use staterail::{Engine, Failure, Io, States, Usage, workflow};
use staterail_tests::services::*;
use staterail_tests::store;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};

use crate::engine::workflows::support::*;

/// Writes down all that it is told, one line each.
#[derive(Clone, Default)]
struct Notebook {
    text: Arc<Mutex<String>>,
    metric: String,
}

impl Notebook {
    fn line(&self, head: &str, fields: impl FnOnce(&mut dyn tracing::field::Visit)) {
        let text = &mut *self.text.lock().unwrap();
        text.push_str(head);
        fields(&mut |field: &Field, value: &dyn fmt::Debug| {
            write!(text, " {field}={value:?}").unwrap()
        });
        text.push('\n');
    }

    fn page(&self, key: &Key) -> Arc<Self> {
        let labels: Vec<_> = key.labels().map(metrics::Label::value).collect();
        Arc::new(Self {
            text: self.text.clone(),
            metric: format!("{}{labels:?}", key.name()),
        })
    }

    fn value(&self, value: impl fmt::Display) {
        self.line(&format!("{} {value}", self.metric), |_| {});
    }
}

impl tracing::Subscriber for Notebook {
    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }
    fn new_span(&self, span: &Attributes<'_>) -> Id {
        self.line(span.metadata().name(), |visit| span.record(visit));
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, values: &Record<'_>) {
        self.line("then", |visit| values.record(visit));
    }
    fn event(&self, event: &tracing::Event<'_>) {
        self.line("event", |visit| event.record(visit));
    }
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

impl metrics::Recorder for Notebook {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn register_counter(&self, key: &Key, _: &metrics::Metadata<'_>) -> Counter {
        Counter::from_arc(self.page(key))
    }
    fn register_gauge(&self, key: &Key, _: &metrics::Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.page(key))
    }
    fn register_histogram(&self, key: &Key, _: &metrics::Metadata<'_>) -> Histogram {
        Histogram::from_arc(self.page(key))
    }
}

impl CounterFn for Notebook {
    fn increment(&self, value: u64) {
        self.value(value);
    }
    fn absolute(&self, _: u64) {}
}

impl GaugeFn for Notebook {
    fn increment(&self, _: f64) {}
    fn decrement(&self, _: f64) {}
    fn set(&self, value: f64) {
        self.value(value);
    }
}

impl HistogramFn for Notebook {
    fn record(&self, value: f64) {
        self.value(value);
    }
}

impl Notebook {
    /// Takes this thread's spans and metrics until the result is dropped.
    fn listen(&self) -> impl Sized {
        (
            // With one subscriber alone, tracing lets another test's thread decide that nobody listens.
            tracing::Dispatch::new(Self::default()),
            tracing::subscriber::set_default(self.clone()),
            metrics::set_default_local_recorder(self),
        )
    }

    fn take(&self) -> String {
        std::mem::take(&mut self.text.lock().unwrap())
    }
}

#[tokio::test(start_paused = true)]
async fn steps_attempts_and_parked_runs_are_reported_without_payloads() {
    let notebook = Notebook::default();
    let _listening = notebook.listen();
    let services = MockServices::default();
    services.script("send", [MockBehavior::Hang]);
    let engine = open("memory:", &services).await;
    in_review(&engine, "t")
        .await
        .approve("MARKER".into())
        .await
        .unwrap();
    tokio::time::sleep(secs(30)).await;

    let text = notebook.take();
    for (line, times) in [
        (
            r#"step workflow="support" run="t" seq=2 edges=["approve"] states=["Sending"]"#,
            1,
        ),
        ("then committed=true", 3),
        (r#"then end="timed_out""#, 1),
        (r#"then otel.status_code="error""#, 1),
        (
            r#"attempt workflow="support" run="t" effect="send" attempt=1"#,
            1,
        ),
        (r#"staterail_steps_total["support"] 1"#, 3),
        (
            r#"staterail_attempt_seconds["support", "send", "timed_out"] 10"#,
            1,
        ),
        (r#"staterail_parks_total["support"] 1"#, 1),
    ] {
        assert_eq!(text.matches(line).count(), times, "{line} in:\n{text}");
    }
    assert!(
        text.contains(r#"staterail_runs["support", "parked"] 1"#),
        "{text}"
    );
    assert!(!text.contains("MARKER"));
}

#[derive(States, Clone, Serialize, Deserialize)]
enum Digest {
    #[state(initial)]
    Summing,
    #[state(done)]
    Summed,
}

#[workflow(name = "digest", context = String)]
impl Digest {
    #[effect(harmless, queue = "llm", retry(attempts = 2, backoff = "1m"))]
    async fn sum(_: &digest::Summing, text: &String, io: Io) -> Result<String, String> {
        tokio::time::sleep(secs(5)).await;
        io.record_usage(Usage {
            input_tokens: 30,
            output_tokens: 7,
        });
        io.note("text", text);
        io.emit(text);
        if io.attempt() == 1 {
            Err(text.clone())
        } else {
            Ok(text.clone())
        }
    }
    #[on(sum.ok)]
    fn summed(_: digest::Summing, _sum: String) -> digest::Summed {
        digest::Summed
    }
    #[on(sum.err)]
    fn skipped(_: digest::Summing, _why: Failure<String>) -> digest::Summed {
        digest::Summed
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_after_a_restart_names_the_same_run_and_key_and_the_queue_empties() {
    let notebook = Notebook::default();
    let _listening = notebook.listen();
    let shared = store::paused();
    let open = || {
        let queue = Queue::new("llm").concurrency(1);
        Engine::builder(shared.connect())
            .register::<Digest>(())
            .queue(queue)
            .open()
    };
    let engine = open().await.unwrap();
    for run in ["a", "b", "c"] {
        engine
            .start::<Digest>(run, "MARKER".into(), digest::Summing)
            .await
            .unwrap();
    }
    tokio::time::sleep(secs(20)).await;
    engine.shutdown().await.unwrap();
    let before = notebook.take();
    let engine = open().await.unwrap();
    engine.finished::<Digest>("a").await.unwrap();
    let after = notebook.take();

    let key = |text: &str, attempt| {
        let span =
            format!(r#"attempt workflow="digest" run="a" effect="sum" attempt={attempt} key="#);
        text.lines()
            .find_map(|line| line.strip_prefix(&span))
            .expect(text)
            .to_owned()
    };
    assert_eq!(key(&before, 1), key(&after, 2));
    assert!(
        before.contains(r#"step workflow="digest" run="a" seq=0"#),
        "{before}"
    );
    assert!(
        after.contains(r#"step workflow="digest" run="a" seq=2"#),
        "{after}"
    );

    let depths = before
        .lines()
        .filter_map(|line| line.strip_prefix(r#"staterail_queue_depth["llm"] "#));
    let depths: Vec<_> = depths.collect();
    assert_eq!(
        (depths.iter().max(), depths.last()),
        (Some(&"2"), Some(&"0"))
    );
    for line in [
        r#"staterail_tokens_total["digest", "sum", "input"] 30"#,
        r#"staterail_tokens_total["digest", "sum", "output"] 7"#,
        r#"staterail_attempt_seconds["digest", "sum", "failed"] 5"#,
    ] {
        assert_eq!(before.matches(line).count(), 3, "{line} in:\n{before}");
    }
    assert!(before.contains("staterail_commit_seconds[]"), "{before}");
    assert!(!(before + &after).contains("MARKER"));
}
