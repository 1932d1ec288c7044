//! A fresh store for each test.
//!
//! `STATERAIL_TEST_STORE` chooses what the suites run on: `sqlite` (the default), `postgres` or
//! `pgbouncer`. The last two need the variables that `scripts/postgres start` prints.

#[expect(missing_docs, reason = "a test double")]
mod fault_injection;
mod paused;
mod proxy;

use std::collections::BTreeMap;
use std::env;
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::sync::Mutex;

use tempfile::TempDir;

pub use self::fault_injection::{Fault, FaultyStore, create_outage_error};
pub use self::paused::{Paused, paused};
pub use self::proxy::Proxy;

/// The URL of a store that does not exist yet. Dropping this deletes the store.
pub struct TestStore {
    url: String,
    directory: TempDir,
    /// For PostgreSQL, the server's URL and the schema.
    schema: Option<(String, String)>,
}

/// A store of the kind that the suite is run on.
pub fn fresh() -> TestStore {
    create_configured_postgres().unwrap_or_else(sqlite)
}

/// Whether [`fresh`] returns SQLite stores.
pub fn is_sqlite_configured() -> bool {
    env::var("STATERAIL_TEST_STORE").map_or(true, |kind| kind == "sqlite")
}

fn create_configured_postgres() -> Option<TestStore> {
    match env::var("STATERAIL_TEST_STORE").as_deref() {
        Err(_) | Ok("sqlite") => None,
        Ok("postgres") => Some(postgres()),
        Ok("pgbouncer") => Some(pgbouncer()),
        Ok(other) => panic!("STATERAIL_TEST_STORE is `{other}`, not sqlite, postgres or pgbouncer"),
    }
}

/// A SQLite store, whatever the suite is run on.
pub fn sqlite() -> TestStore {
    let directory = create_directory();
    let url = format!("sqlite://{}", directory.path().join("runs.db").display());
    TestStore {
        url,
        directory,
        schema: None,
    }
}

/// A PostgreSQL store, whatever the suite is run on.
pub fn postgres() -> TestStore {
    create_schema_store(read_variable("STATERAIL_TEST_POSTGRES"))
}

/// A PostgreSQL store behind PgBouncer, whatever the suite is run on.
pub fn pgbouncer() -> TestStore {
    create_schema_store(read_variable("STATERAIL_TEST_PGBOUNCER"))
}

fn read_variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set: see scripts/postgres"))
}

fn create_directory() -> TempDir {
    tempfile::Builder::new()
        .prefix("test_")
        .rand_bytes(12)
        .tempdir()
        .expect("a temporary directory")
}

fn create_schema_store(server: String) -> TestStore {
    let directory = create_directory();
    let schema = directory
        .path()
        .file_name()
        .expect("a name")
        .to_string_lossy()
        .into_owned();
    let url = format!(
        "{server}{}schema={schema}",
        if server.contains('?') { '&' } else { '?' }
    );
    TestStore {
        url,
        directory,
        schema: Some((server, schema)),
    }
}

impl TestStore {
    /// What to open it by.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// A directory that lasts as long as this. A SQLite store is `runs.db` in it.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Runs statements in a PostgreSQL store's schema, and returns their rows as lines. `:schema`
    /// stands for its quoted name.
    pub fn psql(&self, sql: &str) -> String {
        let sql = self.substitute_schema(&format!("SET LOCAL search_path = :schema; {sql}"));
        expect_success(self.psql_command().args(["-c", &sql]).output())
    }

    fn psql_command(&self) -> Command {
        let mut psql = Command::new(env::var_os("STATERAIL_TEST_PSQL").unwrap_or("psql".into()));
        psql.args([
            "-XqAtw",
            "-v",
            "ON_ERROR_STOP=1",
            "-d",
            &self.server_and_schema().0,
        ]);
        psql
    }

    fn substitute_schema(&self, sql: &str) -> String {
        sql.replace(":schema", &format!("\"{}\"", self.server_and_schema().1))
    }

    /// The URL of a PostgreSQL store's server, and the name of its schema.
    pub fn server_and_schema(&self) -> &(String, String) {
        self.schema.as_ref().expect("a PostgreSQL store")
    }
}

impl Drop for TestStore {
    fn drop(&mut self) {
        // One psql for each server, since connecting costs more than dropping a schema. It finishes
        // its input and exits after the test process does.
        static SESSIONS: Mutex<BTreeMap<String, Child>> = Mutex::new(BTreeMap::new());
        let (Some((server, _)), Ok(mut sessions)) = (&self.schema, SESSIONS.lock()) else {
            return;
        };
        if !sessions.contains_key(server) {
            let mut psql = self.psql_command();
            psql.args(["-v", "ON_ERROR_STOP=0"]).stdin(Stdio::piped());
            let spawned = psql.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
            sessions.extend(spawned.map(|child| (server.clone(), child)));
        }
        if let Some(input) = sessions
            .get_mut(server)
            .and_then(|psql| psql.stdin.as_mut())
        {
            // A test that panics may leave a transaction open.
            let sql = "BEGIN; SET LOCAL lock_timeout = '20s'; DROP SCHEMA IF EXISTS :schema CASCADE; END;\n";
            drop(input.write_all(self.substitute_schema(sql).as_bytes()));
        }
    }
}

/// A PostgreSQL server of one test's own, which it may crash. Dropping this deletes it.
pub struct Server(TempDir);

impl Server {
    /// Starts a server, and gives a store on it.
    pub fn start() -> (Self, TestStore) {
        let server = Self(create_directory());
        let variables = expect_success(server.script("start"));
        let store = create_schema_store(variables.split('\'').nth(1).expect("a URL").into());
        (server, store)
    }

    /// Stops it with no clean shutdown.
    pub fn crash(&self) {
        expect_success(self.script("crash"));
    }

    /// Starts it again, and waits until it has recovered.
    pub fn restart(&self) {
        expect_success(self.script("start"));
    }

    fn script(&self, command: &str) -> std::io::Result<Output> {
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/postgres"))
            .arg(command)
            .env("STATERAIL_TEST_DIR", self.0.path())
            .output()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.script("stop"));
    }
}

/// Sends a signal, such as `STOP`, to a process that the test started.
pub fn signal(name: &str, process: u32) {
    expect_success(
        Command::new("sh")
            .args(["-c", &format!("kill -{name} {process}")])
            .output(),
    );
}

fn expect_success(output: std::io::Result<Output>) -> String {
    let output = output.expect("the program starts");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).trim().into()
}
