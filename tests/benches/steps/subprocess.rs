//! A process that serves a measurement until its standard input closes, so it cannot outlive it.

use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::Value;
use staterail_tests::bench::build_command;

pub struct Subprocess {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Subprocess {
    pub fn spawn(task: &str, arguments: &[&str]) -> Self {
        let mut command = build_command(task, arguments);
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.expect("the process starts");
        let output = BufReader::new(child.stdout.take().expect("the output is piped"));
        Self { child, output }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for the next line of JSON that the process prints.
    pub fn read_message(&mut self) -> Value {
        let mut line = String::new();
        self.output
            .read_line(&mut line)
            .expect("the pipe is readable");
        serde_json::from_str(&line).expect("the process prints JSON before it exits")
    }

    pub fn stop(&mut self) {
        let status = self.child.wait().expect("the process is a child");
        assert!(status.success(), "process {} failed: {status}", self.pid());
    }
}

/// In the subprocess, waits until the parent has stopped it or exited.
pub async fn wait_for_stop() {
    let read = tokio::task::spawn_blocking(|| std::io::read_to_string(std::io::stdin()));
    drop(read.await);
}
