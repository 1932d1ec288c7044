//! A private PostgreSQL server whose configuration a test may change.

use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

use staterail::store::{self, Access, StoreError};
use tempfile::TempDir;

pub const PASSWORD: &str = "hunter2";

/// Listens on 127.0.0.1 and on a socket in its directory. Dropping it stops and deletes it.
pub struct Cluster {
    directory: TempDir,
    pub port: u16,
}

impl Cluster {
    /// Starts a server with the superuser `app` and no TLS.
    pub fn start() -> Self {
        let cluster = Self::allocate();
        cluster.run_script(&format!(
            "echo {PASSWORD} > password
             initdb -D data -U app --pwfile password -A scram-sha-256 -E UTF8 --locale C -N"
        ));
        cluster.restart("");
        cluster
    }

    /// Starts a hot standby of this server.
    pub fn start_standby(&self) -> Self {
        let standby = Self::allocate();
        standby.run_script(&format!(
            "pg_basebackup -p {} -D data -R -N -c fast",
            self.port
        ));
        standby.restart("");
        standby
    }

    fn allocate() -> Self {
        let directory = tempfile::tempdir().unwrap();
        if directory.path().metadata().unwrap().uid() == 0 {
            let status = Command::new("chown")
                .arg("postgres:")
                .arg(directory.path())
                .status();
            assert!(status.unwrap().success());
        }
        Self {
            directory,
            port: find_free_port(),
        }
    }

    /// Starts the server again with `settings`, which are more arguments of `postgres`.
    pub fn restart(&self, settings: &str) {
        let (directory, port) = (self.get_path(""), self.port);
        self.run_script(&format!(
            "[ ! -f data/postmaster.pid ] || pg_ctl stop -D data -m fast -w
             pg_ctl start -D data -l server.log -w -o '-F -h 127.0.0.1 -p {port} -k {directory} {settings}'"
        ));
    }

    pub fn get_path(&self, name: &str) -> String {
        self.directory.path().join(name).display().to_string()
    }

    /// Returns a URL with the host name `localhost`. `$DIR` in `query` is the server's directory.
    pub fn format_url(&self, query: &str) -> String {
        let query = query.replace("$DIR/", &self.get_path(""));
        format!(
            "postgres://app:{PASSWORD}@localhost:{}/postgres?hostaddr=127.0.0.1&{query}",
            self.port
        )
    }

    pub fn run_sql(&self, sql: &str) -> String {
        self.run_script(&format!(
            "psql -XAtq -v ON_ERROR_STOP=1 <<'END'\n{sql}\nEND"
        ))
    }

    /// Lists the schemas that hold a store.
    pub fn list_stores(&self) -> String {
        self.run_sql(
            "SELECT schemaname FROM pg_tables WHERE tablename = 'staterail_format' ORDER BY 1",
        )
    }

    /// Runs a shell script in the server's directory, as the server's user, and returns its output.
    #[track_caller]
    pub fn run_script(&self, script: &str) -> String {
        let output = self.build_command(script).output().unwrap();
        assert!(
            output.status.success(),
            "{script}\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).trim().into()
    }

    fn build_command(&self, script: &str) -> Command {
        // PostgreSQL refuses to run as root, and Debian keeps its programs off the `PATH`.
        let preamble = "PATH=$PATH:$(printf '%s\\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1); umask 077";
        let launcher = r#"[ "$(id -u)" != 0 ] || set -- setpriv --reuid postgres --regid postgres --init-groups "$@"; exec "$@""#;
        let mut command = Command::new("sh");
        command
            .args([
                "-c",
                launcher,
                "sh",
                "bash",
                "-ec",
                &format!("{preamble}\n{script}"),
            ])
            .current_dir(self.directory.path())
            .stdin(Stdio::null())
            .env("HOME", self.directory.path())
            .env("PGPORT", self.port.to_string())
            .envs([
                ("PGHOST", "127.0.0.1"),
                ("PGUSER", "app"),
                ("PGPASSWORD", PASSWORD),
                ("PGDATABASE", "postgres"),
            ]);
        command
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        drop(
            self.build_command("pg_ctl stop -D data -m immediate -w")
                .output(),
        );
    }
}

/// Returns a port below the range from which the system assigns those of outgoing connections.
fn find_free_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(10_000..20_000));
    ports
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

/// Opens the store, and checks that an error does not quote the password.
pub async fn open_store(url: &str) -> Result<(), StoreError> {
    let result = store::open(url, Access::Create).await.map(drop);
    assert!(!format!("{result:?}").contains(PASSWORD), "{result:?}");
    result
}

pub async fn expect_opens(url: &str) {
    assert_eq!(open_store(url).await, Ok(()), "{url}");
}

/// Checks that opening `url` fails, with each of `fragments` in the error's `Debug` output.
pub async fn expect_error(url: &str, fragments: &[&str]) {
    let result = format!("{:?}", open_store(url).await);
    assert!(
        result.starts_with("Err") && fragments.iter().all(|text| result.contains(text)),
        "{url}: {result}"
    );
}
