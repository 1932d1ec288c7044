//! Connection parameters under libpq's names, with libpq's precedence: the URL's query, the rest of
//! the URL, the service file, and then the environment.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{env, fs};

use super::error::bad_url;
use super::url::{ESCAPE_HINT, UrlParameter, parse_url};
use crate::store::{StoreError, StoreResult};

/// Each parameter that is read: its name, its environment variable, and its names in sqlx, pgJDBC
/// and tokio-postgres.
const PARAMETERS: &[(&str, Option<&str>, &[&str])] = &[
    ("application_name", Some("PGAPPNAME"), &["ApplicationName"]),
    (
        "channel_binding",
        Some("PGCHANNELBINDING"),
        &["channelBinding"],
    ),
    (
        "connect_timeout",
        Some("PGCONNECT_TIMEOUT"),
        &["connectTimeout"],
    ),
    ("dbname", Some("PGDATABASE"), &[]),
    ("fallback_application_name", None, &[]),
    ("gssencmode", Some("PGGSSENCMODE"), &["gssEncMode"]),
    ("host", Some("PGHOST"), &[]),
    ("hostaddr", Some("PGHOSTADDR"), &[]),
    ("keepalives", None, &["tcpKeepAlive"]),
    ("keepalives_count", None, &["keepalives_retries"]),
    ("keepalives_idle", None, &[]),
    ("keepalives_interval", None, &[]),
    (
        "load_balance_hosts",
        Some("PGLOADBALANCEHOSTS"),
        &["loadBalanceHosts"],
    ),
    ("options", Some("PGOPTIONS"), &[]),
    ("passfile", Some("PGPASSFILE"), &[]),
    ("password", Some("PGPASSWORD"), &[]),
    ("port", Some("PGPORT"), &[]),
    ("require_auth", Some("PGREQUIREAUTH"), &["requireAuth"]),
    ("requirepeer", Some("PGREQUIREPEER"), &[]),
    ("schema", None, &[]),
    ("service", Some("PGSERVICE"), &[]),
    ("ssl", None, &["requiressl"]),
    (
        "ssl_max_protocol_version",
        Some("PGSSLMAXPROTOCOLVERSION"),
        &[],
    ),
    (
        "ssl_min_protocol_version",
        Some("PGSSLMINPROTOCOLVERSION"),
        &[],
    ),
    ("sslaccept", None, &[]),
    ("sslcert", Some("PGSSLCERT"), &["ssl-cert"]),
    ("sslcertmode", Some("PGSSLCERTMODE"), &[]),
    ("sslcrl", Some("PGSSLCRL"), &[]),
    ("sslcrldir", Some("PGSSLCRLDIR"), &[]),
    ("sslfactory", None, &[]),
    ("sslidentity", None, &[]),
    ("sslkey", Some("PGSSLKEY"), &["ssl-key"]),
    ("sslmode", Some("PGSSLMODE"), &["ssl-mode"]),
    (
        "sslnegotiation",
        Some("PGSSLNEGOTIATION"),
        &["sslNegotiation"],
    ),
    (
        "sslrootcert",
        Some("PGSSLROOTCERT"),
        &["ssl-root-cert", "ssl-ca"],
    ),
    ("sslsni", Some("PGSSLSNI"), &[]),
    (
        "target_session_attrs",
        Some("PGTARGETSESSIONATTRS"),
        &["targetServerType"],
    ),
    ("tcp_user_timeout", None, &[]),
    ("user", Some("PGUSER"), &[]),
];

/// Parameters that tune another client's pool, cache or session, and affect neither the choice of
/// server nor security. Any other unknown name is refused, since it may be a misspelt `schema`.
#[rustfmt::skip]
const IGNORED_PARAMETERS: &[&str] = &[
    // libpq
    "client_encoding", "gssdelegation", "gsslib", "krbsrvname", "max_protocol_version",
    "sslcompression", "sslpassword",
    // sqlx, pgx and node-postgres
    "statement-cache-capacity", "statement_cache_capacity", "default_query_exec_mode",
    "pool_max_conns", "pool_min_conns", "pool_max_conn_lifetime", "pool_max_conn_idle_time",
    "search_path", "timezone", "TimeZone", "uselibpqcompat",
    // Prisma and Supabase
    "connection_limit", "max_connection_lifetime", "max_idle_connection_lifetime", "pgbouncer",
    "pool_timeout", "socket_timeout", "statement_cache_size", "supa", "workaround",
    // pgJDBC
    "assumeMinServerVersion", "autosave", "binaryTransfer", "currentSchema", "defaultRowFetchSize",
    "hostRecheckSeconds", "loginTimeout", "preferQueryMode", "prepareThreshold",
    "preparedStatementCacheQueries", "reWriteBatchedInserts", "socketTimeout", "stringtype",
];

/// The values that a parameter may have, each with its spellings.
pub type Choices<'a, T> = &'a [(&'a [&'a str], T)];

/// What the process contributes to the parameters.
#[derive(Default)]
pub struct Environment {
    pub variables: BTreeMap<String, String>,
    pub home_directory: Option<PathBuf>,
}

impl Environment {
    pub fn from_process() -> Self {
        let variables = env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(name, value)| name.starts_with("PG") && !value.is_empty());
        Self {
            variables: variables.collect(),
            home_directory: env::home_dir(),
        }
    }
}

struct Parameter {
    /// UTF-8, except that a password may be any bytes.
    value: Vec<u8>,
    /// Set if the value is from this environment variable.
    variable: Option<&'static str>,
}

pub struct Parameters {
    values: BTreeMap<&'static str, Parameter>,
    home_directory: Option<PathBuf>,
}

impl Parameters {
    pub fn new(url: &str, environment: &Environment) -> StoreResult<Self> {
        let mut parameters = Self {
            values: BTreeMap::new(),
            home_directory: environment.home_directory.clone(),
        };
        for parameter in parse_url(url)? {
            parameters.add_url_parameter(parameter)?;
        }
        let service = parameters.get("service").map(str::to_owned);
        if let Some(service) = service.as_ref().or(environment.variables.get("PGSERVICE")) {
            for (name, value) in parameters.load_service(service, environment)? {
                if let Some(name) = resolve_name(&name).map_err(|UnknownName| {
                    bad_url(format!("unknown option `{name}` in the service file"))
                })? {
                    parameters.set_default(name, value, None);
                }
            }
        }
        for &(name, variable, _) in PARAMETERS {
            if let Some(value) = variable.and_then(|variable| environment.variables.get(variable)) {
                parameters.set_default(name, value.clone(), variable);
            }
        }
        Ok(parameters)
    }

    fn add_url_parameter(&mut self, parameter: UrlParameter) -> StoreResult<()> {
        let UrlParameter {
            name,
            mut value,
            is_name_sensitive,
        } = parameter;
        // sqlx writes a server setting as `options[name]=value`.
        let setting = name
            .strip_prefix("options[")
            .and_then(|name| name.strip_suffix(']'));
        let name = match (setting, resolve_name(&name)) {
            (Some(setting), _) => {
                let escaped = String::from_utf8_lossy(&value)
                    .replace('\\', r"\\")
                    .replace(' ', r"\ ");
                value = format!("-c {setting}={escaped}").into();
                "options"
            }
            (None, Ok(Some(name))) => name,
            (None, Ok(None)) => return Ok(()),
            (None, Err(UnknownName)) if is_name_sensitive => {
                return Err(bad_url(format!("unknown option; {ESCAPE_HINT}")));
            }
            (None, Err(UnknownName)) => return Err(bad_url(format!("unknown option `{name}`"))),
        };
        if value.contains(&0) || (name != "password" && str::from_utf8(&value).is_err()) {
            return Err(bad_url(format!("`{name}` must be UTF-8 with no NUL byte")));
        }
        if let Some(earlier_options) = self.get("options").filter(|_| name == "options") {
            value = [earlier_options.as_bytes(), &value].join(&b' ');
        }
        self.values.insert(
            name,
            Parameter {
                value,
                variable: None,
            },
        );
        Ok(())
    }

    fn set_default(&mut self, name: &'static str, value: String, variable: Option<&'static str>) {
        // `ssl` is another spelling of `sslmode`, with other values.
        if name == "sslmode" && self.contains("ssl") {
            return;
        }
        self.values.entry(name).or_insert(Parameter {
            value: value.into(),
            variable,
        });
    }

    /// Returns the `name=value` lines of `[service]`, from the first service file that has it.
    fn load_service(
        &self,
        service: &str,
        environment: &Environment,
    ) -> StoreResult<Vec<(String, String)>> {
        let get_path = |variable| environment.variables.get(variable).map(PathBuf::from);
        let user_file =
            get_path("PGSERVICEFILE").or_else(|| self.find_home_file(".pg_service.conf"));
        let system_file =
            get_path("PGSYSCONFDIR").map(|directory| directory.join("pg_service.conf"));
        for path in user_file.into_iter().chain(system_file) {
            let text = fs::read_to_string(&path).map_err(|error| {
                bad_url(format!(
                    "cannot read the service file {}: {error}",
                    path.display()
                ))
            })?;
            let mut lines = text
                .lines()
                .map(str::trim)
                .filter(|line| !line.is_empty() && !line.starts_with('#'));
            if lines.any(|line| line == format!("[{service}]")) {
                let pairs = lines.take_while(|line| !line.starts_with('[')).map(|line| {
                    let (name, value) = line.split_once('=')?;
                    Some((name.trim().to_owned(), value.trim().to_owned()))
                });
                return pairs
                    .collect::<Option<_>>()
                    .ok_or_else(|| bad_url(format!("a line of {} lacks `=`", path.display())));
            }
        }
        Err(self.invalid(
            "service",
            "a section of `PGSERVICEFILE` or ~/.pg_service.conf",
        ))
    }

    /// An empty value counts as none.
    pub fn get_bytes(&self, name: &str) -> Option<&[u8]> {
        debug_assert!(
            resolve_name(name) == Ok(Some(name)),
            "`{name}` is not in PARAMETERS"
        );
        self.values
            .get(name)
            .map(|parameter| &*parameter.value)
            .filter(|value| !value.is_empty())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.get_bytes(name)?).ok()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    pub fn is_from_environment(&self, name: &str) -> bool {
        self.values
            .get(name)
            .is_some_and(|parameter| parameter.variable.is_some())
    }

    /// Parses a comma-separated list. An empty element is `None`.
    pub fn parse_list<T: FromStr>(
        &self,
        name: &str,
        expected: &str,
    ) -> StoreResult<Vec<Option<T>>> {
        let elements = self
            .get(name)
            .into_iter()
            .flat_map(|list| list.split(','))
            .map(str::trim);
        elements
            .map(|element| {
                (!element.is_empty())
                    .then(|| element.parse())
                    .transpose()
                    .map_err(|_| self.invalid(name, expected))
            })
            .collect()
    }

    /// Parses an integer. As in libpq, one that is negative counts as 0.
    pub fn parse_number(&self, name: &str) -> StoreResult<Option<u32>> {
        let number = self
            .get(name)
            .map(|value| value.trim().parse::<i32>())
            .transpose();
        Ok(number
            .map_err(|_| self.invalid(name, "an integer"))?
            .map(|number| number.max(0).cast_unsigned()))
    }

    /// Looks the value up in `choices`. The first spelling of each choice is the one that errors list.
    pub fn parse_choice<T: Copy>(
        &self,
        name: &str,
        choices: Choices<'_, T>,
    ) -> StoreResult<Option<T>> {
        let Some(value) = self.get(name) else {
            return Ok(None);
        };
        let choice = choices.iter().find(|(spellings, _)| {
            spellings
                .iter()
                .any(|spelling| spelling.eq_ignore_ascii_case(value))
        });
        choice.map(|&(_, choice)| Some(choice)).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(spellings, _)| spellings[0]).collect();
            self.invalid(name, &format!("one of `{}`", names.join("`, `")))
        })
    }

    pub fn parse_bool(&self, name: &str) -> StoreResult<Option<bool>> {
        self.parse_choice(name, &[(&["1", "true"], true), (&["0", "false"], false)])
    }

    /// Returns the path of a file under the home directory, if the file exists.
    pub fn find_home_file(&self, relative_path: impl AsRef<Path>) -> Option<PathBuf> {
        Some(self.home_directory.as_ref()?.join(relative_path)).filter(|path| path.exists())
    }

    pub fn invalid(&self, name: &str, expected: &str) -> StoreError {
        let variable = self
            .values
            .get(name)
            .and_then(|parameter| parameter.variable);
        let origin = variable
            .map(|variable| format!(" (from `{variable}`)"))
            .unwrap_or_default();
        bad_url(format!("`{name}`{origin} must be {expected}"))
    }
}

#[derive(PartialEq)]
struct UnknownName;

/// Returns libpq's name for a parameter, or `None` if the parameter is ignored.
fn resolve_name(name: &str) -> Result<Option<&'static str>, UnknownName> {
    let parameter = PARAMETERS
        .iter()
        .find(|(known, _, aliases)| *known == name || aliases.contains(&name));
    match parameter {
        Some(&(name, ..)) => Ok(Some(name)),
        None => IGNORED_PARAMETERS
            .contains(&name)
            .then_some(None)
            .ok_or(UnknownName),
    }
}
