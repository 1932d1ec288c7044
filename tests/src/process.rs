//! Runs the calling test again in a child process.

use std::process::Command;
use std::{env, thread};

/// A command that runs only the calling test. Call it on the test's own thread, which libtest names.
pub fn build_rerun_command() -> Command {
    let thread = thread::current();
    let test_name = thread.name().expect("the test's thread has a name");
    let mut command = Command::new(env::current_exe().expect("the test binary has a path"));
    command.args(["--exact", test_name, "--nocapture"]);
    command
}

/// Runs the calling test again in a process that has `variables`. Returns `true` in that process.
pub fn rerun_with_environment(variables: &[(&str, &str)]) -> bool {
    const MARKER: &str = "STATERAIL_TEST_IS_RERUN";
    if env::var_os(MARKER).is_some() {
        return true;
    }
    let output = build_rerun_command()
        .env(MARKER, "1")
        .env_remove("LLM_API_KEY")
        .envs(variables.iter().copied())
        .output()
        .expect("the test binary starts");
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stdout.contains("ok. 1 passed"), "{stdout}{stderr}");
    false
}
