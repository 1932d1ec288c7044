//! Statecharts against the results that W3C SCXML prescribes.
//!
//! Each JSON case under `STATERAIL_CHARTS`, or else in `cases/`, becomes Rust source that uses the
//! real macros. That is compiled and run, with the snapshot saved and loaded between steps.

mod case;
mod source;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use staterail_tests::scratch::Crate;

use self::case::{Case, Observed};

/// Small programs keep rustc's memory low, and a chart that does not compile takes few with it.
const CHARTS_IN_A_PROGRAM: usize = 20;

#[test]
fn charts_do_what_the_standard_prescribes() {
    let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance/cases");
    let given = std::env::var_os("STATERAIL_CHARTS").map(PathBuf::from);
    // Cargo runs a test in its package's directory, but a relative path is relative to the shell's.
    let typed_in = std::env::var_os("PWD")
        .map(PathBuf::from)
        .unwrap_or_default();
    let directory = given.as_ref().map_or(own, |given| {
        Some(typed_in.join(given))
            .filter(|path| path.exists())
            .unwrap_or(given.clone())
    });
    let cases = case::all_under(&directory);
    assert!(!cases.is_empty(), "no cases under {}", directory.display());

    // Calling every typed method as well triples the code, so only the project's own cases do.
    let typed = given.is_none() || std::env::var_os("STATERAIL_CHARTS_TYPED").is_some();
    let observed = run_cases(&cases, typed);
    let mut passed = 0;
    for (case, steps) in cases.iter().zip(observed) {
        match steps.map_or(Err("did not compile, or panicked".into()), |steps| {
            case.compare(&steps)
        }) {
            Ok(()) => passed += 1,
            Err(difference) => println!("FAILED {}: {difference}", case.name),
        }
    }
    // Not `println!`, which the test harness would hide.
    writeln!(std::io::stdout(), "\ncharts: {passed} of {}", cases.len()).expect("standard output");
    assert_eq!(passed, cases.len());
}

/// What each of `cases` did, or `None` if it did not compile or panicked.
fn run_cases(cases: &[Case], typed: bool) -> Vec<Option<Vec<Observed>>> {
    let dependencies = r#"serde = { version = "1", features = ["derive"] }
serde_json = "1"

# These would only add the standard library's precondition checks to each chart's code.
[profile.dev.package.conformance]
debug-assertions = false
codegen-units = 1
overflow-checks = true"#;
    let package = Crate::new(
        env!("CARGO_TARGET_TMPDIR"),
        "conformance",
        "default-features = false",
        dependencies,
    );
    package.write("src/lib.rs", include_str!("runner.rs"));
    let programs: Vec<_> = (cases.chunks(CHARTS_IN_A_PROGRAM).enumerate())
        .map(|(program, cases)| {
            package.write(
                &format!("src/bin/charts{program}.rs"),
                &source::program(cases, typed),
            );
            package.binary(&format!("charts{program}"))
        })
        .collect();
    programs.iter().for_each(|stale| _ = fs::remove_file(stale));
    // A failure shows as the charts that it leaves without results.
    package
        .cargo(&["build", "--keep-going"])
        // Unwinding paths are much of the code. Each case has a process of its own instead.
        .env("CARGO_PROFILE_DEV_PANIC", "abort")
        .status()
        .expect("cargo runs");

    let run_case = |index: usize| {
        let mut command = Command::new(&programs[index / CHARTS_IN_A_PROGRAM]);
        let output = command
            .arg((index % CHARTS_IN_A_PROGRAM).to_string())
            .output()
            .ok()?;
        eprint!("{}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).ok()
    };
    (0..cases.len()).map(run_case).collect()
}
