//! Runs a workflow's generated cases through trybuild.
//!
//! trybuild compares rustc's output with a file, word for word, unless `TRYBUILD=overwrite` has it
//! write that file. So the test runs itself in a child process with that variable, and then checks
//! the file for what does not depend on the release of rustc.

use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::{env, fs, io};

use super::{cases, table};
use crate::machine::graph::Graph;

/// Holds the path of the generated program, in the child process only.
const PROGRAM_VARIABLE: &str = "STATERAIL_TRANSITION_PROGRAM";

/// Defines a test that pins a workflow to a checked-in transition table.
///
/// ```ignore
/// staterail::transition_suite!(order_transitions, shop::Order, "tests/order.md");
/// ```
///
/// The test first compares the table with the graph, as [`assert_table`](crate::regression::assert_table)
/// does. Then it has trybuild compile a call for each pair of state and event. A call that the table
/// lists must compile, and any other must fail because the handle has no such method. No compiler
/// output is checked in. Run the test with `TRYBUILD=overwrite` to write the table.
///
/// The package needs `trybuild` among its dev-dependencies. The cases are compiled as another crate,
/// so write the workflow's path as that would. For a workflow that no library exports, add
/// `source = "src/order.rs"`: the cases then include that file as the module `order`.
///
/// Add `crate = path` if staterail has another name. The files' paths are relative to the package's directory.
#[macro_export]
macro_rules! transition_suite {
    ($test_name:ident, $workflow:ty, $table_path:expr $(, source = $source_path:expr)* $(, crate = $crate_path:path)? $(,)?) => {
        #[test]
        fn $test_name() {
            let suite = $crate::__private::TransitionSuite {
                graph: <$workflow as $crate::Workflow>::graph(),
                workflow_type: ::core::stringify!($workflow),
                test_path: ::core::concat!(::core::module_path!(), "::", ::core::stringify!($test_name)),
                package_directory: ::core::env!("CARGO_MANIFEST_DIR"),
                table_path: $table_path,
                source_paths: &[$($source_path),*],
                crate_path: [$(::core::stringify!($crate_path),)? "::staterail"][0],
            };
            if let ::core::result::Result::Err(message) =
                suite.run(|program| ::trybuild::TestCases::new().compile_fail(program))
            {
                ::core::panic!("{message}");
            }
        }
    };
}

/// The arguments of one [`transition_suite!`].
pub struct TransitionSuite<'a> {
    /// The workflow's graph.
    pub graph: Graph,
    /// The workflow's type, as another crate writes it.
    pub workflow_type: &'a str,
    /// The path of the test function, from the name of its crate.
    pub test_path: &'a str,
    /// What the other paths are relative to.
    pub package_directory: &'a str,
    /// The checked-in table.
    pub table_path: &'a str,
    /// The files that the cases include as modules.
    pub source_paths: &'a [&'a str],
    /// Where the cases find staterail.
    pub crate_path: &'a str,
}

impl TransitionSuite<'_> {
    /// Runs the suite. `compile_fail` passes a program to trybuild.
    ///
    /// # Errors
    /// With the message that the test fails with.
    pub fn run(&self, compile_fail: fn(&Path)) -> Result<(), String> {
        if let Some(program_path) = env::var_os(PROGRAM_VARIABLE) {
            compile_fail(program_path.as_ref());
            return Ok(());
        }
        let package_directory = Path::new(self.package_directory);
        table::check_table(&self.graph, &package_directory.join(self.table_path))?;

        // The graph has the table's edges, so its legal pairs are the table's.
        let cases = cases::list_cases(&self.graph);
        let prelude: String = (self.source_paths.iter())
            .map(|path| declare_module(&package_directory.join(path)))
            .chain([format!("use {} as rail;", self.crate_path)])
            .collect();
        let program = cases::generate_program(&self.graph, &cases, &prelude, self.workflow_type);
        let output = (self.compile_program(&program))
            .map_err(|error| format!("cannot compile the generated cases: {error}"))?;
        cases::check_errors(&cases, &output)
    }

    /// rustc's diagnostics for `program`.
    fn compile_program(&self, program: &str) -> io::Result<String> {
        // All of a package's trybuild tests share one project directory.
        static PROJECT_LOCK: Mutex<()> = Mutex::new(());
        let _guard = PROJECT_LOCK.lock().unwrap_or_else(PoisonError::into_inner);

        let test_executable = env::current_exe()?;
        let test_name = self.test_path.split_once("::").map_or("", |(_, name)| name);
        let directory = test_executable.with_extension("transitions");
        let program_path = directory.join(format!("{}.rs", test_name.replace("::", "-")));
        let output_path = program_path.with_extension("stderr");
        fs::create_dir_all(directory)?;
        fs::write(&program_path, program)?;
        // Replaces the output of an earlier run, which must not pass for this one's.
        fs::write(&output_path, "")?;

        let child = Command::new(test_executable)
            .args([test_name, "--exact"])
            .env(PROGRAM_VARIABLE, &program_path)
            .env("TRYBUILD", "overwrite")
            .output()?;
        if !child.status.success() {
            let streams = [child.stderr, child.stdout].concat();
            return Err(io::Error::other(String::from_utf8_lossy(&streams)));
        }
        fs::read_to_string(output_path)
    }
}

/// A `mod` item for the file at `path`, under the name that rustc would find it by.
fn declare_module(path: &Path) -> String {
    let named_path = match path.parent() {
        Some(directory) if path.ends_with("mod.rs") => directory,
        _ => path,
    };
    let name = named_path.file_stem().unwrap_or_default().display();
    format!("#[path = {:?}]\nmod {name};\n", path.to_string_lossy())
}
