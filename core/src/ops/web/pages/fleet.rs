//! Workers, runs that have no compatible worker, queues and schedules.

use std::collections::BTreeMap;

use axum::extract::State;
use maud::{Html, html};
use serde::Deserialize;

use super::components::{build_link, format_number, render_relative_time};
use super::table::{build_row_id, render_table};
use super::workflows::{build_version_link, select_live_runs};
use super::{Page, PageResult};
use crate::engine::{Count, QueueDepth, QueueView, Version, WorkerView};
use crate::ops::web::api::{InspectorState, QueryParams};
use crate::ops::web::queue_cache::QueueSample;

pub(super) async fn show_fleet(State(inspector): InspectorState) -> PageResult {
    let engine = &inspector.engine;
    let (workers, unserved) = (engine.list_workers().await?, engine.unserved().await?);
    let sample = inspector.queue_cache.load_sample(engine).await;
    #[cfg(feature = "schedules")]
    let schedules = super::schedules::render_card(&engine.list_schedules().await?);
    #[cfg(not(feature = "schedules"))]
    let schedules = html! {};
    let body = html! {
        h1.visually-hidden { "Fleet" }
        @if !unserved.is_empty() { (render_unserved_runs(&unserved)) }
        (render_workers(&workers))
        (render_sample("Queues", sample.as_deref(), render_queues))
        (schedules)
    };
    Ok(Page::new("Fleet", "fleet", body))
}

#[derive(Deserialize)]
pub(super) struct QueueQuery {
    name: String,
}

pub(super) async fn show_queue(
    State(inspector): InspectorState,
    query: QueryParams<QueueQuery>,
) -> PageResult {
    let name = query?.0.name;
    let sample = inspector.queue_cache.load_sample(&inspector.engine).await;
    let render_content = |queues: &[QueueView]| match queues.iter().find(|it| it.name == name) {
        Some(queue) => render_partitions(queue),
        None => {
            html! { p.empty { "No run waits in this queue, and no attempt of it is running." } }
        }
    };
    let body = html! {
        header.heading { h1 { "Queue " span.id { (name) } } }
        (render_sample("Partitions", sample.as_deref(), render_content))
    };
    Ok(Page::new(&name, "fleet", body))
}

fn render_version(version: &Version) -> Html {
    html! {
        a.chip href=(build_version_link(version)) {
            (version.workflow) " " span.faint { "v" (version.graph) "." (version.schema) }
        }
    }
}

fn render_unserved_runs(counts: &[Count]) -> Html {
    let mut run_counts = BTreeMap::<_, u64>::new();
    for count in counts {
        *run_counts.entry(&count.version).or_default() += count.runs;
    }
    let rows = run_counts.into_iter().map(|(version, run_count)| {
        let link = select_live_runs(version).build_link("runs");
        let cells = [
            render_version(version),
            html! { a.run-count href=(link) { (format_number(run_count)) } },
        ];
        (build_row_id("unserved", &version.to_string()), cells)
    });
    html! {
        section.card.alarm #unserved {
            header {
                h2 { "Runs with no compatible worker" }
                span { "No effect or timer of theirs runs until a worker of their version starts" }
            }
            (render_table("unserved-versions", ["Version", "Live runs"], rows))
        }
    }
}

fn render_workers(workers: &[WorkerView]) -> Html {
    let rows = workers.iter().map(|worker| {
        let cells = [
            html! { bdi.id { (worker.name) } " " span.faint { "#" (worker.id) } },
            html! {
                @if worker.is_overdue {
                    span.status.failed { "overdue" } " " span.faint { "expired " (render_relative_time(worker.expires_at)) }
                } @else {
                    span.status.done { "valid" } " " span.faint { "expires " (render_relative_time(worker.expires_at)) }
                }
            },
            html! { (format_number(worker.owned_run_count)) },
            html! { span.chips { @for version in &worker.versions { (render_version(version)) } } },
        ];
        (format!("worker-{}", worker.id), cells)
    });
    html! {
        section.card #workers {
            header { h2 { "Workers" } }
            @if workers.is_empty() {
                p.empty { "No worker has a lease." }
            } @else {
                (render_table("workers", ["Worker", "Lease", "Runs in memory", "Versions"], rows))
            }
        }
    }
}

fn render_sample(
    title: &str,
    sample: Option<&QueueSample>,
    render_content: impl FnOnce(&[QueueView]) -> Html,
) -> Html {
    html! {
        section.card #queues {
            header {
                h2 { (title) }
                @if let Some(sample) = sample.filter(|sample| sample.is_slow) {
                    span.faint { "counted " (render_relative_time(sample.counted_at)) }
                }
            }
            @match sample.map(|sample| &sample.queues) {
                Some(Ok(queues)) => (render_content(queues)),
                Some(Err(message)) => .body { p.error.sentence { (message) } },
                None => p.empty { "Counting the waiting runs…" },
            }
        }
    }
}

fn render_depth(depth: QueueDepth) -> [Html; 3] {
    [
        html! { (format_number(depth.waiting_count)) },
        html! { (format_number(depth.running_count)) },
        depth
            .oldest_enqueued_at
            .map_or_default(render_relative_time),
    ]
}

fn render_queues(queues: &[QueueView]) -> Html {
    if queues.is_empty() {
        return html! { p.empty { "No queue is configured here or in use." } };
    }
    let rows = queues.iter().map(|queue| {
        let [waiting, running, oldest] = render_depth(queue.depth);
        let cells = [
            html! { a.id href=(build_link("queue", &[("name", Some(&queue.name))])) { (queue.name) } },
            waiting,
            running,
            oldest,
            html! { (format_number(queue.partition_count as u64)) },
            html! { @if let Some(limits) = &queue.limits { (limits.describe_limits()) } },
        ];
        (build_row_id("queue", &queue.name), cells)
    });
    let headings = [
        "Queue",
        "Waiting runs",
        "Running attempts",
        "Oldest enqueued",
        "Partitions",
        "Limits",
    ];
    render_table("queues", headings, rows)
}

fn render_partitions(queue: &QueueView) -> Html {
    let render_row = |id: String, label: Html, depth| {
        let [waiting, running, oldest] = render_depth(depth);
        (id, [label, waiting, running, oldest])
    };
    let total = render_row(
        "total".to_owned(),
        html! { b { "Whole queue" } },
        queue.depth,
    );
    let partitions = queue.partitions.iter().map(|partition| {
        let id = build_row_id("partition", &partition.key);
        render_row(id, html! { bdi.id { (partition.key) } }, partition.depth)
    });
    let headings = [
        "Partition",
        "Waiting runs",
        "Running attempts",
        "Oldest enqueued",
    ];
    html! {
        (render_table("partitions", headings, std::iter::once(total).chain(partitions)))
        @if queue.partition_count > queue.partitions.len() {
            footer { span.faint { "The deepest " (queue.partitions.len()) " of " (format_number(queue.partition_count as u64)) " partitions" } }
        }
    }
}
