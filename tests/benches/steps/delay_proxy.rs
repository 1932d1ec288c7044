//! A TCP proxy on loopback that adds 1 ms to each round trip to PostgreSQL.
//!
//! It uses blocking threads, because tokio rounds a timer up to a whole millisecond. It delays only
//! requests, which the peers cannot tell from half the delay in each direction, and which halves the
//! number of timers.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;
use staterail_tests::bench::{compute_percentile, round_to_ms};
use tokio_postgres::config::Host;
use tokio_postgres::{Config, NoTls};

use crate::subprocess::wait_for_stop;

pub const TASK: &str = "delay-proxy";

const ADDED_ROUND_TRIP: Duration = Duration::from_millis(1);
const SAMPLE_COUNT: usize = 200;

/// A host and a port.
type Address = (String, u16);

/// Prints the proxy's port and the measured round trips, and then serves until it is stopped.
pub async fn run_proxy(server_url: &str) {
    let config: Config = server_url.parse().expect("the server's URL is valid");
    let ([Host::Tcp(host)], &[port]) = (config.get_hosts(), config.get_ports()) else {
        panic!("the server's URL must have one TCP host and port");
    };
    let server = (host.clone(), port);
    let direct = measure_round_trip(&config, &server).await;

    // Forwarding and timer slack take time too, so a trial determines how much less to sleep.
    let trial = measure_round_trip(&config, &start_listener(&server, ADDED_ROUND_TRIP)).await;
    let overhead = trial.saturating_sub(direct + ADDED_ROUND_TRIP);
    let proxy = start_listener(&server, ADDED_ROUND_TRIP.saturating_sub(overhead));
    let proxied = measure_round_trip(&config, &proxy).await;

    let round_trips = json!({ "direct": round_to_ms(direct), "proxied": round_to_ms(proxied) });
    println!(
        "{}",
        json!({ "host": proxy.0, "port": proxy.1, "round_trip_ms": round_trips })
    );
    wait_for_stop().await;
}

/// Returns the median time of an empty query.
async fn measure_round_trip(config: &Config, address: &Address) -> Duration {
    let socket = tokio::net::TcpStream::connect(address).await;
    let socket = socket.expect("the address accepts a connection");
    socket.set_nodelay(true).expect("the socket is open");
    let connected = config.connect_raw(socket, NoTls).await;
    let (client, connection) = connected.expect("the server accepts the login");
    tokio::spawn(connection);
    // On a runtime thread, as the connection is, a sample includes no switch of threads.
    let sampler = tokio::spawn(async move {
        let mut samples = Vec::new();
        for _ in 0..SAMPLE_COUNT {
            let started_at = Instant::now();
            client.batch_execute("").await.expect("the query succeeds");
            samples.push(started_at.elapsed());
        }
        compute_percentile(&mut samples, 50)
    });
    sampler.await.expect("the sampler finishes")
}

fn start_listener(server: &Address, delay: Duration) -> Address {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a port is free");
    let address = listener.local_addr().expect("the listener is bound");
    let server = server.clone();
    thread::spawn(move || {
        for client in listener.incoming() {
            let started = client.and_then(|client| start_forwarding(client, &server, delay));
            started.expect("the proxy connects to the server");
        }
    });
    (address.ip().to_string(), address.port())
}

/// Reading and writing requests are separate threads, so the delays of pipelined requests overlap.
fn start_forwarding(mut client: TcpStream, server: &Address, delay: Duration) -> io::Result<()> {
    let mut server = TcpStream::connect(server)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut client_writer, mut server_reader) = (client.try_clone()?, server.try_clone()?);
    let (sender, chunks) = mpsc::channel();

    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = client.read(&mut buffer) {
            _ = sender.send((Instant::now() + delay, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        for (deadline, chunk) in chunks {
            thread::sleep(deadline.saturating_duration_since(Instant::now()));
            if server.write_all(&chunk).is_err() {
                break;
            }
        }
        server.shutdown(Shutdown::Write)
    });
    thread::spawn(move || {
        _ = io::copy(&mut server_reader, &mut client_writer);
        client_writer.shutdown(Shutdown::Both)
    });
    Ok(())
}
