//! Runs a program as someone at a shell does: each command is a process of its own.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use staterail_tests::store::{self, TestStore};
use staterail_tests::wait_until_blocking;

/// A program, a fresh store and a directory to work in.
pub struct Shell {
    program: &'static str,
    pub store: TestStore,
}

/// What a command printed.
#[derive(Debug)]
pub struct Said {
    pub out: String,
    pub err: String,
}

impl Shell {
    pub fn new(program: &'static str, store: TestStore) -> Self {
        Self { program, store }
    }

    pub fn payouts() -> Self {
        Self::on(store::fresh())
    }

    /// The `payouts` program on this store.
    pub fn on(store: TestStore) -> Self {
        Self::new(env!("CARGO_BIN_EXE_payouts"), store)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.store.directory().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    /// `line` is split into arguments as a shell would split it.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(self.program);
        command
            .args(shlex::split(line).unwrap())
            .current_dir(self.store.directory())
            .env("STATERAIL_STORE", self.store.url())
            .env_remove("CLICOLOR_FORCE")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// Runs a command that is to exit with `code`.
    #[track_caller]
    pub fn exits(&self, code: i32, line: &str) -> Said {
        self.fed(code, line, b"")
    }

    #[track_caller]
    pub fn fed(&self, code: i32, line: &str, input: &[u8]) -> Said {
        let mut child = self.command(line).spawn().unwrap();
        // A command that needs no input may be gone by now.
        _ = child.stdin.take().unwrap().write_all(input);
        let output = child.wait_with_output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(code), "{line}\n{out}{err}");
        Said { out, err }
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.exits(0, line).out
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    pub fn json_lines(&self, line: &str) -> Vec<Value> {
        let lines = self.ok(&format!("{line} --json"));
        lines
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Starts a payout.
    #[track_caller]
    pub fn start(&self, run: &str, note: &str) {
        let context = json!({"note": note, "card": "4242-4242"}).to_string();
        self.fed(0, &format!("start {run} -"), context.as_bytes());
    }

    /// Starts a payout and approves it.
    #[track_caller]
    pub fn approved(&self, run: &str, note: &str) {
        self.start(run, note);
        self.ok(&format!(
            r#"send {run} approve '{{"cents": 5}}' --any-visit"#
        ));
    }

    /// Starts a command that goes on, and waits for its first line. All that it prints is in `log`.
    pub fn background(&self, line: &str, log: &str) -> Background {
        let file = File::create(self.path(log)).unwrap();
        let mut command = self.command(line);
        let child = command
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .spawn();
        let process = Background(child.unwrap());
        wait_until_blocking(line, || self.read(log).contains('\n'));
        process
    }
}

/// A process that is killed when this is dropped.
pub struct Background(Child);

impl Background {
    pub fn signal(&self, name: &str) {
        store::signal(name, self.0.id());
    }

    pub fn exit_code(mut self) -> Option<i32> {
        wait_until_blocking("an exit", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// The first command that `show` offers which starts with `start`.
#[track_caller]
pub fn offered<'a>(shown: &'a str, start: &str) -> &'a str {
    let mut commands = shown
        .lines()
        .skip_while(|line| *line != "You can:")
        .map(str::trim);
    commands
        .find(|line| line.starts_with(start))
        .unwrap_or_else(|| panic!("no `{start}` in:\n{shown}"))
}
