//! Which server, database and schema a URL opens, and with which password.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::{env, fs};

use staterail::store::{self, Access};

use crate::connections::cluster::{Cluster, PASSWORD, expect_error, expect_opens, open_store};

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn query_selects_the_server_user_and_database() {
    let (server, decoy) = (Cluster::start(), Cluster::start());
    let (directory, port) = (server.get_path(""), server.port);
    let decoy_url = format!("postgres://nobody:wrong@127.0.0.1:{}/absent", decoy.port);
    let login = format!("user=app&password={PASSWORD}&dbname=postgres");
    let encoded_directory = directory.replace('/', "%2F");
    for url in [
        format!("{decoy_url}?{login}&port={port}&schema=a"),
        format!("{decoy_url}?{login}&port={port}&host={directory}&schema=b"),
        // A socket never uses TLS.
        format!("postgres://{encoded_directory}:{port}?{login}&sslmode=require&schema=c"),
        format!("jdbc:postgresql://127.0.0.1:{port}/postgres?{login}&prepareThreshold=0&schema=d"),
        format!("postgresql+asyncpg://app:{PASSWORD}@127.0.0.1:{port}/postgres?schema=e"),
    ] {
        expect_opens(&url).await;
    }
    assert_eq!(server.list_stores(), "a\nb\nc\nd\ne");
    assert_eq!(decoy.list_stores(), "");

    if cfg!(target_os = "linux") {
        server.restart(&format!("-k @{directory}"));
        expect_opens(&format!(
            "postgres://?{login}&port={port}&host=@{directory}"
        ))
        .await;
    }
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn parameters_of_other_clients_are_accepted() {
    let server = Cluster::start();
    for query in [
        "gssencmode=disable&client_encoding=utf8&sslsni=1&sslcompression=0&connect_timeout=0",
        "keepalives=1&keepalives_idle=30&keepalives_interval=10&keepalives_count=3",
        "pgbouncer=true&connection_limit=1&pool_timeout=0&supa=base-pooler.x",
        "ssl-mode=disable&statement-cache-capacity=0&options[statement_timeout]=60s",
    ] {
        expect_opens(&server.format_url(query)).await;
    }
    let url = server.format_url("schema=new&options[default_transaction_read_only]=on");
    expect_error(&url, &["ReadOnly"]).await;
    expect_error(
        &server.format_url("options[absent]=1"),
        &["BadUrl", "absent"],
    )
    .await;
    expect_error(&server.format_url("password=wrong"), &["Denied"]).await;
    expect_error(&server.format_url("dbname=absent"), &["Missing"]).await;
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn host_list_skips_unresponsive_servers_and_standbys() {
    let primary = Cluster::start();
    expect_opens(&primary.format_url("")).await;
    let standby = primary.start_standby();
    // The kernel accepts its connections, and nothing answers them.
    let unresponsive = TcpListener::bind("127.0.0.1:0").unwrap();
    let unresponsive_port = unresponsive.local_addr().unwrap().port();
    let format_url = |ports: &[u16], query: &str| {
        let hosts: Vec<_> = ports
            .iter()
            .map(|port| format!("127.0.0.1:{port}"))
            .collect();
        format!(
            "postgres://app:{PASSWORD}@{}/postgres?{query}",
            hosts.join(",")
        )
    };

    let (primary_first, standby_first) =
        ([primary.port, standby.port], [standby.port, primary.port]);
    for (index, (ports, query, expected_server)) in [
        (
            &[unresponsive_port, primary.port][..],
            "connect_timeout=5",
            &primary,
        ),
        (&standby_first, "", &primary),
        (
            &standby_first,
            "target_session_attrs=read-write&load_balance_hosts=random",
            &primary,
        ),
        (&standby_first, "target_session_attrs=primary", &primary),
        (&standby_first, "target_session_attrs=any", &standby),
        (&primary_first, "target_session_attrs=standby", &standby),
        (&primary_first, "target_session_attrs=read-only", &standby),
        (
            &primary_first,
            "target_session_attrs=prefer-standby",
            &standby,
        ),
        (
            &[primary.port],
            "target_session_attrs=prefer-standby",
            &primary,
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let url = format_url(ports, &format!("application_name=case_{index}&{query}"));
        let _store = store::open(&url, Access::ReadOnly)
            .await
            .unwrap_or_else(|error| panic!("{query}: {error}"));
        let sql = format!(
            "SELECT count(*) > 0 FROM pg_stat_activity WHERE application_name = 'case_{index}' AND query NOT LIKE 'SELECT WHERE %'"
        );
        assert_eq!(expected_server.run_sql(&sql), "t", "{query}");
    }

    let url = format_url(&[standby.port], "target_session_attrs=primary");
    expect_error(&url, &["Unavailable", "target_session_attrs"]).await;
    let url = format_url(&[unresponsive_port], "connect_timeout=1");
    expect_error(&url, &["Unavailable", "connect_timeout"]).await;
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn schema_public_is_used_only_if_it_holds_a_store() {
    let server = Cluster::start();
    let url = server.format_url("schema=public");
    expect_opens(&url).await;
    server.run_sql("CREATE TABLE public.customers ()");
    expect_opens(&url).await;
    assert_eq!(server.list_stores(), "staterail");
    assert_eq!(
        server.run_sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"),
        "customers"
    );

    let dump =
        include_str!("../../fixtures/0.1/postgres/dump.sql").replace("staterail_fixture", "public");
    fs::write(
        server.get_path("dump.sql"),
        format!("DROP SCHEMA public CASCADE;\n{dump}"),
    )
    .unwrap();
    server.run_sql(r"\i dump.sql");
    let engine = staterail::Engine::builder(&url)
        .client()
        .open()
        .await
        .unwrap();
    assert_eq!(engine.show("order-review").await.unwrap().state, "Review");
}

/// A process cannot safely change its own environment, so this test runs itself as a child process.
#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn environment_and_home_directory_complete_the_url() {
    const URL_VARIABLE: &str = "STATERAIL_TEST_CHILD_URL";
    if let Ok(url) = env::var(URL_VARIABLE) {
        return eprint!("{:?}", open_store(&url).await);
    }
    let (server, home) = (Cluster::start(), tempfile::tempdir().unwrap());
    let port = server.port.to_string();
    let open_in_child = |url: &str, variables: &[(&str, &str)]| {
        let output = Command::new(env::current_exe().unwrap())
            .args([
                "environment_and_home_directory_complete_the_url",
                "--nocapture",
            ])
            .env_clear()
            .envs([
                (URL_VARIABLE, url),
                ("PGHOST", "127.0.0.1"),
                ("PGPORT", &port),
            ])
            .env("HOME", home.path())
            .envs(variables.iter().copied())
            .output();
        String::from_utf8(output.unwrap().stderr).unwrap()
    };
    let write_home_file = |name: &str, text: String, mode| {
        let path = home.path().join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        path.display().to_string()
    };

    let variables = [
        ("PGUSER", "app"),
        ("PGPASSWORD", PASSWORD),
        ("PGDATABASE", "postgres"),
    ];
    assert_eq!(open_in_child("postgres://", &variables), "Ok(())");
    let url = "postgres://app@/postgres";
    let result = open_in_child(url, &[]);
    assert!(
        result.contains("Denied") && result.contains("PGPASSWORD"),
        "{result}"
    );

    let passwords = format!(
        "# comment\r\n*:*:*:other:wrong\r\n127.0.0.1:{port}:*:app:{PASSWORD}\r\n*:*:*:*:wrong\r\n"
    );
    let path = write_home_file("passwords", passwords.clone(), 0o600);
    assert_eq!(open_in_child(url, &[("PGPASSFILE", &path)]), "Ok(())");
    write_home_file(".pgpass", passwords.clone(), 0o644);
    assert!(open_in_child(url, &[]).contains("0600"));
    write_home_file(".pgpass", passwords, 0o600);
    assert_eq!(open_in_child(url, &[]), "Ok(())");
    assert!(open_in_child(url, &[("PGPASSWORD", "wrong")]).contains("Denied"));

    write_home_file(
        ".pg_service.conf",
        "[runs]\nuser=app\ndbname=postgres\n".into(),
        0o644,
    );
    assert_eq!(
        open_in_child("postgres://", &[("PGSERVICE", "runs")]),
        "Ok(())"
    );

    server.create_certificates();
    server.require_client_certificate();
    fs::create_dir(home.path().join(".postgresql")).unwrap();
    for (source, name) in [
        ("ca.crt", "root.crt"),
        ("client.crt", "postgresql.crt"),
        ("client.key", "postgresql.key"),
    ] {
        fs::copy(
            server.get_path(source),
            home.path().join(".postgresql").join(name),
        )
        .unwrap();
    }
    assert_eq!(open_in_child(url, &[("PGSSLMODE", "verify-ca")]), "Ok(())");
}

#[tokio::test]
#[cfg_attr(not(pgbouncer), ignore = "needs the servers of scripts/postgres")]
async fn pooler_refusals_are_not_outages() {
    let pooled = staterail_tests::store::pgbouncer();
    for (query, kind) in [
        ("password=hunter2", "Denied"),
        ("user=nobody", "Denied"),
        ("dbname=absent", "Missing"),
        ("options[work_mem]=8MB", "BadUrl"),
    ] {
        expect_error(&format!("{}&{query}", pooled.url()), &[kind]).await;
    }
    expect_opens(&format!(
        "{}&pgbouncer=true&target_session_attrs=primary",
        pooled.url()
    ))
    .await;
}
