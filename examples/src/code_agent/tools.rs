//! The agent's tools and the test runner, which work on a run's own copy of a tiny project.

use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;
use std::{env, io};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use staterail::agent::toolset;
use staterail::{EffectResult, Io, ResultExt};
use tokio::process::Command;
use tokio::{fs, time};

/// Tests that run for longer than this have failed.
const TEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPORT_BYTES: usize = 3000;

/// All that the compiler and the tests see of the environment, which may hold API keys.
const INHERITED_VARIABLES: [&str; 7] = [
    "PATH",
    "HOME",
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
    "SystemRoot",
    "TMP",
    "USERPROFILE",
];

/// A file of the project. The model never writes a path, so it cannot reach outside the copy.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub enum File {
    /// The code, which may be edited.
    #[serde(rename = "stats.rs")]
    Source,
    /// The tests, which may only be read.
    #[serde(rename = "tests.rs")]
    Tests,
}

/// The result of a test run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TestReport {
    /// Whether the tests compiled and passed.
    pub has_passed: bool,
    /// The start of their output.
    pub output: String,
}

/// The project, with a copy in `directory` for each run.
#[derive(Clone, Debug)]
pub struct Project {
    pub(super) directory: PathBuf,
    pub(super) rustc: PathBuf,
}

#[toolset]
impl Project {
    /// Read a file.
    #[tool(harmless)]
    async fn read_file(&self, file: File, io: Io) -> EffectResult<String> {
        Ok(self.read(io.run_id(), file).await?)
    }

    /// Replace the content of stats.rs.
    #[tool(retry(attempts = 3, backoff = "1s"))]
    async fn write_source(&self, source: String, io: Io) -> EffectResult<()> {
        Ok(fs::write(self.locate_copy(io.run_id()).join("stats.rs"), source).await?)
    }
}

impl Project {
    /// The run ID is escaped, so that it is one path component. The linker rejects `%` in a path.
    fn locate_copy(&self, run_id: &str) -> PathBuf {
        let escaped = run_id.bytes().map(|byte| match byte {
            b'a'..=b'z' | b'0'..=b'9' | b'-' => char::from(byte).to_string(),
            _ => format!("_{byte:02x}"),
        });
        (self.directory).join(format!("code-agent-{}", escaped.collect::<String>()))
    }

    pub(super) async fn create_copy(&self, run_id: &str) -> io::Result<()> {
        let copy = self.locate_copy(run_id);
        fs::create_dir_all(&copy).await?;
        fs::write(copy.join("stats.rs"), include_str!("project/stats.rs.txt")).await?;
        fs::write(copy.join("tests.rs"), include_str!("project/tests.rs.txt")).await
    }

    pub(super) async fn read(&self, run_id: &str, file: File) -> io::Result<String> {
        let name = match file {
            File::Source => "stats.rs",
            File::Tests => "tests.rs",
        };
        fs::read_to_string(self.locate_copy(run_id).join(name)).await
    }

    /// Compiles the tests and runs them. This is no sandbox: the code runs with the user's rights.
    pub(super) async fn run_tests(&self, run_id: &str) -> EffectResult<TestReport> {
        let copy = self.locate_copy(run_id);
        let binary = copy
            .join("tests")
            .with_extension(env::consts::EXE_EXTENSION);
        let mut compile = build_command(&self.rustc, &copy);
        compile.args(["--edition=2024", "--test", "tests.rs", "-o"]);
        let compiled = (compile.arg(&binary).output().await)
            .map_err(|error| format!("cannot run rustc: {error}"))
            .non_retryable()?;
        if !compiled.status.success() {
            return Ok(build_report(&compiled));
        }
        match time::timeout(TEST_TIMEOUT, build_command(&binary, &copy).output()).await {
            Ok(output) => Ok(build_report(&output?)),
            Err(_) => Ok(TestReport {
                has_passed: false,
                output: "The tests timed out.".into(),
            }),
        }
    }
}

fn build_command(program: &Path, directory: &Path) -> Command {
    let variables =
        (INHERITED_VARIABLES.into_iter()).filter_map(|name| Some((name, env::var_os(name)?)));
    let mut command = Command::new(program);
    command.current_dir(directory).env_clear().envs(variables);
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

fn build_report(output: &Output) -> TestReport {
    let mut bytes = [&output.stdout[..], &output.stderr].concat();
    bytes.truncate(MAX_REPORT_BYTES);
    TestReport {
        has_passed: output.status.success(),
        output: String::from_utf8_lossy(&bytes).into(),
    }
}
