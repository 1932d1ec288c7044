//! These tests only parse. None opens a connection.

use std::fs;

use tokio_postgres::config::SslMode;

use super::super::parameters::Environment;
use super::super::verifier::Verification;
use super::*;

fn parse_in(
    url: &str,
    variables: &[(&str, &str)],
    home_directory: Option<&Path>,
) -> StoreResult<Settings> {
    let environment = Environment {
        variables: variables
            .iter()
            .map(|&(name, value)| (name.into(), value.into()))
            .collect(),
        home_directory: home_directory.map(Path::to_owned),
    };
    Settings::new(&Parameters::new(url, &environment)?)
}

fn parse(url: &str) -> Settings {
    parse_in(url, &[], None).unwrap_or_else(|error| panic!("{url}: {error}"))
}

/// Formats the settings as `user:password@host:port,host:port/dbname`.
fn format_address(settings: &Settings) -> String {
    let config = &settings.driver_config;
    let servers: Vec<_> = settings
        .servers
        .iter()
        .map(|server| format!("{}:{}", server.host, server.port))
        .collect();
    let password = String::from_utf8_lossy(config.get_password().unwrap_or_default());
    format!(
        "{}:{password}@{}/{}",
        config.get_user().unwrap(),
        servers.join(","),
        config.get_dbname().unwrap()
    )
}

#[test]
fn query_overrides_the_rest_of_the_url() {
    for (url, expected) in [
        ("me@a", "me:@a:5432/me"),
        ("me:p%40ss+@a:1/d%20b", "me:p@ss+@a:1/d b"),
        ("me@server:p@s:s#@a/db", "me@server:p@s:s#@a:5432/db"),
        (
            "a/db?user=me@server&password=x=y",
            "me@server:x=y@a:5432/db",
        ),
        ("me:x@a:1/db?host=b", "me:x@b:1/db"),
        (
            "me:x@a:1/db?host=b&host=c&port=2&user=u&password=y&dbname=e",
            "u:y@c:2/e",
        ),
        ("me@a:1,[::1],[::2]:3/db", "me:@a:1,::1:5432,::2:3/db"),
        ("me@/db?host=a,b&port=7", "me:@a:7,b:7/db"),
        ("me@/db?host=a,/run/pg&port=7,8", "me:@a:7,/run/pg:8/db"),
        ("me@%2Frun%2Fpg:9/db", "me:@/run/pg:9/db"),
        (
            "me@localhost/db?host=/cloudsql/p:r:i",
            "me:@/cloudsql/p:r:i:5432/db",
        ),
        ("me@/db?hostaddr=192.0.2.1", "me:@192.0.2.1:5432/db"),
    ] {
        assert_eq!(
            format_address(&parse(&format!("postgres://{url}"))),
            expected
        );
    }
}

#[test]
fn url_overrides_service_file_which_overrides_environment() {
    let home = tempfile::tempdir().unwrap();
    let services =
        "[other]\nhost=wrong\n\n# comment\n[app]\nhost = service\nport=2\n[last]\nuser=wrong\n";
    fs::write(home.path().join(".pg_service.conf"), services).unwrap();
    let variables = [
        ("PGHOST", "env"),
        ("PGPORT", "1"),
        ("PGUSER", "u"),
        ("PGPASSWORD", "p"),
        ("PGDATABASE", "d"),
    ];
    for (url, expected) in [
        ("", "u:p@env:1/d"),
        ("me@a/db", "me:p@a:1/db"),
        ("me:x@a:3", "me:x@a:3/d"),
        ("a,b", "u:p@a:5432,b:5432/d"),
        ("?service=app", "u:p@service:2/d"),
        ("a?service=app", "u:p@a:2/d"),
    ] {
        let settings =
            parse_in(&format!("postgres://{url}"), &variables, Some(home.path())).unwrap();
        assert_eq!(format_address(&settings), expected);
    }
    let error = parse_in("postgres://?service=absent", &[], Some(home.path()))
        .err()
        .unwrap();
    assert!(
        error.to_string().contains("`service` must be a section"),
        "{error}"
    );
    let error = parse_in("postgres://me@a", &[("PGPORT", "x")], None)
        .err()
        .unwrap();
    assert!(
        error.to_string().contains("`port` (from `PGPORT`)"),
        "{error}"
    );
}

#[test]
fn default_host_is_a_socket_directory_or_localhost() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join(".s.PGSQL.7"), "").unwrap();
    let path = directory.path().to_str().unwrap();
    assert_eq!(find_default_host(&[path], 7), path);
    assert_eq!(find_default_host(&[path], 8), "localhost");
    assert_eq!(
        parse("postgres://me@/db").servers[0].password_file_host(),
        "localhost"
    );
}

#[test]
fn tls_mode_and_verification_follow_the_parameters() {
    use {SslMode::*, Verification as V};
    for (url, mode, verification) in [
        ("localhost", Disable, V::Full),
        ("[::1]:5433", Disable, V::Full),
        ("%2Frun%2Fpg", Disable, V::Full),
        ("localhost?sslrootcert=ca.pem", Require, V::Full),
        ("localhost?channel_binding=require", Require, V::Full),
        ("localhost?hostaddr=192.0.2.1", Require, V::Full),
        ("localhost,db.invalid", Require, V::Full),
        ("db.invalid", Require, V::Full),
        ("db.invalid?sslmode=disable", Disable, V::Full),
        ("db.invalid?sslmode=prefer", Prefer, V::Full),
        (
            "db.invalid?sslmode=require&sslrootcert=ca.pem",
            Require,
            V::Full,
        ),
        (
            "db.invalid?ssl-mode=verify-ca&ssl-ca=ca.pem",
            Require,
            V::Chain,
        ),
        ("db.invalid?sslmode=verify-ca", Require, V::Full),
        (
            "db.invalid?sslmode=verify-ca&sslrootcert=system",
            Require,
            V::Full,
        ),
        ("db.invalid?sslmode=no-verify", Require, V::None),
        ("localhost?ssl", Require, V::Full),
        ("db.invalid?ssl=false", Disable, V::Full),
        ("db.invalid?sslmode=no-verify&ssl=true", Require, V::None),
        (
            "db.invalid?ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory",
            Require,
            V::None,
        ),
        (
            "db.invalid?sslaccept=accept_invalid_certs",
            Require,
            V::None,
        ),
        (
            "db.invalid?sslaccept=accept_invalid_certs&sslmode=verify-full",
            Require,
            V::Full,
        ),
    ] {
        let tls = parse(&format!("postgres://me@{url}")).tls;
        assert_eq!((tls.mode, tls.verification), (mode, verification), "{url}");
    }
    for (url, variable, mode) in [
        ("localhost", ("PGSSLMODE", "require"), Require),
        ("localhost", ("PGSSLROOTCERT", "ca.pem"), Disable),
        (
            "db.invalid?sslmode=require",
            ("PGSSLMODE", "disable"),
            Require,
        ),
        ("db.invalid?ssl=true", ("PGSSLMODE", "disable"), Require),
    ] {
        let settings = parse_in(&format!("postgres://me@{url}"), &[variable], None).unwrap();
        assert_eq!(settings.tls.mode, mode, "{url}");
    }
}

#[test]
fn urls_of_hosted_services_and_other_clients_parse() {
    let supabase = parse(
        "postgres://postgres.ref:x@pooler.invalid:6543/postgres?sslmode=require&supa=base-pooler.x&pgbouncer=true",
    );
    assert_eq!(
        format_address(&supabase),
        "postgres.ref:x@pooler.invalid:6543/postgres"
    );

    let neon = parse(
        "postgresql://me:x@ep-1.invalid/db?sslmode=require&channel_binding=require&options=endpoint%3Dep-1",
    );
    assert_eq!(neon.driver_config.get_options(), Some("endpoint=ep-1"));
    assert_eq!(
        neon.driver_config.get_channel_binding(),
        ChannelBinding::Require
    );

    let sqlx = parse(
        "postgres://me@a?options=-c+a%3D1+-c+b%3D%2B2&options[c]=x%20y&statement-cache-capacity=0",
    );
    assert_eq!(
        sqlx.driver_config.get_options(),
        Some(r"-c a=1 -c b=+2 -c c=x\ y")
    );

    let jdbc = parse(
        "jdbc:postgresql://a,b/db?user=me&password=x&ApplicationName=my+app&targetServerType=primary&connectTimeout=3&currentSchema=app",
    );
    assert_eq!(format_address(&jdbc), "me:x@a:5432,b:5432/db");
    assert_eq!(jdbc.driver_config.get_application_name(), Some("my app"));
    assert_eq!(
        (jdbc.target, jdbc.connect_timeout.as_secs(), &*jdbc.schema),
        (SessionTarget::Primary, 3, DEFAULT_SCHEMA)
    );
}

#[test]
fn error_names_the_cause_and_no_part_of_the_password() {
    for (url, cause) in [
        ("me:hunter2/x@a/db", "%2F"),
        ("me:12/hunter2@a/db", "%2F"),
        ("me:x?hunter2=b@a/db", "%3F"),
        ("me:12?hunter2=b@a/db", "%3F"),
        ("me:x@y?hunter2@a/db", "%3F"),
        ("me:hunter2", "`host:port`"),
        ("a?password=x&hunter2=y", "%26"),
        ("a?password=x&hunter2", "%26"),
        ("me:hunter2%00@a", "NUL"),
        ("me:hunter2@[::1", "IPv6"),
        ("me:hunter2@a?shema=x", "unknown option `shema`"),
        ("me@a?schema=", "`schema` must be"),
        ("me@a:65536", "`port` must be"),
        ("me@a,b?port=1,2,3", "a list of 2"),
        ("me@a,b?hostaddr=192.0.2.1", "a list of 2"),
        ("me@a?hostaddr=hunter2", "IP addresses"),
        ("me@a?sslmode=hunter2", "`no-verify`"),
        ("me@a?connect_timeout=hunter2", "an integer"),
        ("me@a?gssencmode=require", "`gssencmode` must be"),
        ("me@a?require_auth=md5", "not supported"),
        ("me@a?sslkey=key.pem", "`sslcert`"),
        ("me@a?ssl_max_protocol_version=TLSv1.1", "at least TLSv1.2"),
    ] {
        let error = parse_in(&format!("postgres://{url}"), &[], None).err();
        let message = format!("{error:?}");
        assert!(
            message.contains(cause) && !message.contains("hunter2"),
            "{url}: {message}"
        );
    }
}
