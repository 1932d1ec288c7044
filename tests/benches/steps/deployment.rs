//! The workload on each arrangement of processes and queues, with the CPU time of each process.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::{Value, json};
use staterail::Engine;
use staterail::engine::{Builder, Queue};
use staterail_tests::bench::workload::{Probe, StepsWorkflow, Throughput, generate_load};
use staterail_tests::bench::{measure_store_bytes, open_engine, round_figure};
use staterail_tests::store::TestStore;

use crate::subprocess::{Subprocess, wait_for_stop};
use crate::{cpu_time, delay_proxy, queued, unqueued};

pub const WORKER_TASK: &str = "worker";

pub struct Deployment<'a> {
    name: &'a str,
    /// With none, the measuring process is the worker. Otherwise it is a client.
    worker_process_count: usize,
    /// The limit of the queue that every effect goes through, if there is one.
    queue_concurrency: Option<u32>,
    has_network_delay: bool,
}

impl<'a> Deployment<'a> {
    /// | Name | Processes | Queue |
    /// | --- | --- | --- |
    /// | `embedded` | one | none |
    /// | `queued` | one | never at its limit |
    /// | `saturated` | one | admits 16 attempts at once |
    /// | `split`, `split-queued`, `split-saturated` | a client and a worker | as above |
    /// | `scale-out-N` | a client and N workers, each 1 ms from PostgreSQL | none |
    pub fn parse(name: &'a str) -> Self {
        let scale_out_count = name.strip_prefix("scale-out-");
        let (worker_process_count, queue_concurrency) = match name {
            "embedded" => (0, None),
            "queued" => (0, Some(1000)),
            "saturated" => (0, Some(16)),
            "split" => (1, None),
            "split-queued" => (1, Some(1000)),
            "split-saturated" => (1, Some(16)),
            _ => match scale_out_count.map(str::parse) {
                Some(Ok(count @ 1..)) => (count, None),
                _ => panic!("unknown deployment `{name}`"),
            },
        };
        Self {
            name,
            worker_process_count,
            queue_concurrency,
            has_network_delay: scale_out_count.is_some(),
        }
    }

    fn create_builder(&self, url: &str, probe: Arc<Probe>) -> Builder {
        match self.queue_concurrency {
            None => Engine::builder(url).register::<unqueued::Steps>(probe),
            Some(limit) => Engine::builder(url)
                .register::<queued::Steps>(probe)
                .queue(Queue::new("api").concurrency(limit)),
        }
    }

    /// Returns the throughput and the store's growth in bytes, and adds other figures to `line`.
    pub async fn measure(
        &self,
        store: &TestStore,
        store_kind: &str,
        concurrency: u64,
        line: &mut Value,
    ) -> (Throughput, u64) {
        let proxy = self.has_network_delay.then(|| start_proxy(store, line));
        let url = proxy.as_ref().map_or(store.url(), |(_, url)| url);
        let builder = self.create_builder(url, Arc::default());
        let engine = match self.worker_process_count {
            0 => open_engine(builder).await,
            _ => open_engine(builder.client()).await,
        };
        let mut workers: Vec<_> = (0..self.worker_process_count)
            .map(|_| Subprocess::spawn(WORKER_TASK, &[url, self.name]))
            .collect();
        for worker in &mut workers {
            assert_eq!(worker.read_message(), "ready");
        }
        match self.queue_concurrency {
            None => unqueued::Steps::complete_run(&engine, "warm").await,
            Some(_) => queued::Steps::complete_run(&engine, "warm").await,
        }

        let meter = CpuMeter {
            worker_pids: workers.iter().map(Subprocess::pid).collect(),
            proxy_pid: proxy.as_ref().map(|(process, _)| process.pid()),
            server_pid: (store_kind == "postgres")
                .then(|| cpu_time::find_server_pid(store))
                .flatten(),
        };
        let initial_bytes = measure_store_bytes(store, store_kind);
        let initial_times = meter.read_times();
        let throughput = match self.queue_concurrency {
            None => generate_load::<unqueued::Steps>(&engine, "run", concurrency).await,
            Some(_) => generate_load::<queued::Steps>(&engine, "run", concurrency).await,
        };
        for (role, time) in meter.read_times() {
            let used_us = time.saturating_sub(initial_times[&role]).as_secs_f64() * 1e6;
            line["cpu_us_per_step"][role] = round_figure(used_us / throughput.count_steps() as f64);
        }

        engine.shutdown().await.expect("the engine stops");
        workers.iter_mut().for_each(Subprocess::stop);
        if workers.len() > 1 {
            line["steps_by_worker"] = workers.iter_mut().map(Subprocess::read_message).collect();
        }
        if let Some((mut process, _)) = proxy {
            process.stop();
        }
        (
            throughput,
            measure_store_bytes(store, store_kind) - initial_bytes,
        )
    }
}

/// Returns the proxy's process and the store's URL through it.
fn start_proxy(store: &TestStore, line: &mut Value) -> (Subprocess, String) {
    let mut process = Subprocess::spawn(delay_proxy::TASK, &[&store.server_and_schema().0]);
    let mut message = process.read_message();
    line["round_trip_ms"] = message["round_trip_ms"].take();
    let host = message["host"].as_str().expect("the proxy prints its host");
    let url = format!("{}&host={host}&port={}", store.url(), message["port"]);
    (process, url)
}

/// Works until it is stopped, and then prints the number of effects that it ran.
pub async fn run_worker(url: &str, deployment_name: &str) {
    let probe = Arc::<Probe>::default();
    let builder = Deployment::parse(deployment_name).create_builder(url, probe.clone());
    let engine = open_engine(builder).await;
    println!("{}", json!("ready"));
    wait_for_stop().await;
    engine.shutdown().await.expect("the engine stops");
    println!("{}", probe.effect_count.load(Relaxed));
}

/// The processes of a measurement. Each one's time is divided by the steps of all workers, so the
/// figures add up to the cost of a step.
struct CpuMeter {
    worker_pids: Vec<u32>,
    proxy_pid: Option<u32>,
    server_pid: Option<u32>,
}

impl CpuMeter {
    /// Returns the CPU time so far by role.
    fn read_times(&self) -> BTreeMap<String, Duration> {
        let local_role = if self.worker_pids.is_empty() {
            "engine"
        } else {
            "client"
        };
        let mut pids = vec![(local_role.to_owned(), std::process::id())];
        pids.extend(
            (1..)
                .map(|number| format!("worker_{number}"))
                .zip(self.worker_pids.clone()),
        );
        pids.extend(self.proxy_pid.map(|pid| ("proxy".into(), pid)));
        let server_time = self.server_pid.and_then(cpu_time::read_process_tree_time);
        (pids.into_iter())
            .filter_map(|(role, pid)| Some((role, cpu_time::read_process_time(pid)?)))
            .chain(server_time.map(|time| ("server".into(), time)))
            .collect()
    }
}
