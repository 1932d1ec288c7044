//! Each `sslmode`, against each kind of certificate that servers have.

use std::fs;

use crate::connections::cluster::{Cluster, expect_error, expect_opens};

/// Creates `NAME.crt` and `NAME.key` for each certificate that the tests use.
const CERTIFICATES_SCRIPT: &str = r#"
    ec='-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes'
    self_sign() { openssl req -x509 $ec -days 9 -subj "/CN=$2" -keyout $1.key -out $1.crt "${@:3}"; }
    # NAME ISSUER COMMON_NAME EXTENSIONS ARGUMENTS...; with no extensions, OpenSSL before 3.2 writes X.509 v1.
    sign() {
        openssl req -new ${key:-$ec} -subj "/CN=$3" -keyout $1.key -out $1.csr
        echo "$4" > $1.ext
        openssl x509 -req -in $1.csr -CA $2.crt -CAkey $2.key -CAcreateserial -days 9 ${4:+-extfile $1.ext} -out $1.crt "${@:5}"
    }
    self_sign ca authority
    self_sign other_ca authority
    self_sign constrained_ca constrained -addext 'nameConstraints=critical,permitted;DNS:example.com'
    self_sign self_signed localhost
    self_sign other_self_signed localhost
    sign named ca server subjectAltName=DNS:localhost
    key='-newkey rsa:2048 -nodes' sign rsa ca server subjectAltName=DNS:localhost -sha384
    sign intermediate ca intermediate basicConstraints=critical,CA:TRUE
    sign chained intermediate server subjectAltName=DNS:localhost
    cat intermediate.crt >> chained.crt
    sign instance ca project:instance basicConstraints=CA:FALSE
    sign common_name ca localhost basicConstraints=CA:FALSE
    sign misnamed ca localhost subjectAltName=DNS:db.example.com
    sign constrained constrained_ca localhost basicConstraints=CA:FALSE
    sign v1 ca localhost ''
    sign v1_of_leaf named localhost ''
    sign expired ca localhost subjectAltName=DNS:localhost -days -1
    sign expired_v1 ca localhost '' -days -1
    sign client ca app ''
    sign other_client other_ca app ''
"#;

impl Cluster {
    pub fn create_certificates(&self) {
        self.run_script(CERTIFICATES_SCRIPT);
    }

    /// Restarts the server so that it accepts only TLS, with a certificate from `CERTIFICATES_SCRIPT`.
    fn use_certificate(&self, name: &str, authentication: &str) {
        self.run_script(&format!(
            "echo 'hostssl all all 127.0.0.1/32 {authentication}' > data/pg_hba.conf"
        ));
        self.restart(&format!(
            "-l --ssl_cert_file=../{name}.crt --ssl_key_file=../{name}.key --ssl_ca_file=../ca.crt"
        ));
    }

    pub fn require_client_certificate(&self) {
        self.use_certificate("named", "cert");
    }
}

fn start_cluster() -> Cluster {
    let server = Cluster::start();
    server.create_certificates();
    server
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn each_mode_accepts_only_the_certificates_that_it_should() {
    /// The weakest check that a certificate fails.
    #[derive(Clone, Copy, PartialEq)]
    enum Failure {
        None,
        Name,
        Chain,
    }
    let server = start_cluster();
    for (certificate, roots) in [
        (
            "named",
            &[
                ("ca", Failure::None),
                ("other_ca", Failure::Chain),
                ("named", Failure::None),
            ][..],
        ),
        ("rsa", &[("ca", Failure::None)]),
        (
            "chained",
            &[("ca", Failure::None), ("other_ca", Failure::Chain)],
        ),
        (
            "self_signed",
            &[
                ("self_signed", Failure::None),
                ("other_self_signed", Failure::Chain),
            ],
        ),
        ("ca", &[("ca", Failure::Name)]),
        (
            "instance",
            &[("ca", Failure::Name), ("other_ca", Failure::Chain)],
        ),
        (
            "common_name",
            &[("ca", Failure::None), ("other_ca", Failure::Chain)],
        ),
        (
            "misnamed",
            &[("ca", Failure::Name), ("misnamed", Failure::Name)],
        ),
        ("constrained", &[("constrained_ca", Failure::Name)]),
        (
            "v1",
            &[
                ("ca", Failure::None),
                ("other_ca", Failure::Chain),
                ("v1", Failure::None),
            ],
        ),
        (
            "v1_of_leaf",
            &[("named", Failure::Chain), ("ca", Failure::Chain)],
        ),
        (
            "expired",
            &[("ca", Failure::Chain), ("expired", Failure::Chain)],
        ),
        ("expired_v1", &[("ca", Failure::Chain)]),
    ] {
        println!("certificate {certificate}");
        server.use_certificate(certificate, "scram-sha-256");
        for version in ["TLSv1.2", "TLSv1.3"] {
            let query = format!(
                "sslmode=no-verify&channel_binding=require&ssl_min_protocol_version={version}&ssl_max_protocol_version={version}"
            );
            expect_opens(&server.format_url(&query)).await;
        }
        expect_error(
            &server.format_url("sslmode=require"),
            &["Denied", "no-verify", "sslrootcert"],
        )
        .await;

        for &(root, failure) in roots {
            for (mode, is_accepted) in [
                ("verify-ca", failure != Failure::Chain),
                ("verify-full", failure == Failure::None),
            ] {
                let url = server.format_url(&format!("sslmode={mode}&sslrootcert=$DIR/{root}.crt"));
                match failure {
                    _ if is_accepted => expect_opens(&url).await,
                    Failure::Name => expect_error(&url, &["Denied", "verify-ca"]).await,
                    _ => expect_error(&url, &["Denied", "invalid peer certificate"]).await,
                }
            }
        }
    }
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn required_protection_is_never_skipped() {
    let server = start_cluster();
    expect_opens(&server.format_url("sslmode=prefer")).await;
    for query in ["sslmode=no-verify", "ssl=true", "channel_binding=require"] {
        expect_error(
            &server.format_url(query),
            &["Denied", "does not support TLS"],
        )
        .await;
    }

    server.use_certificate("named", "password");
    let url = server.format_url("sslrootcert=$DIR/ca.crt");
    expect_opens(&url).await;
    expect_error(
        &format!("{url}&channel_binding=require"),
        &["Denied", "channel binding"],
    )
    .await;
    expect_error(
        &format!("{url}&sslmode=require&host=db.example.com"),
        &["Denied", "verify-ca"],
    )
    .await;
    // With `hostaddr`, the host is only a name to verify. Without a host, the address is.
    expect_error(&format!("{url}&host="), &["Denied", "127.0.0.1"]).await;
    expect_opens(&server.format_url("sslaccept=strict&sslcert=$DIR/ca.crt")).await;
    expect_error(
        &server.format_url("sslaccept=strict&sslcert=$DIR/other_ca.crt"),
        &["Denied"],
    )
    .await;

    server.run_script(
        r"touch index; echo 01 > number
          printf '[ca]\ndefault_ca=a\n[a]\ndatabase=index\ncrlnumber=number\ndefault_md=sha256\n' > ca.cnf
          ca='openssl ca -config ca.cnf -cert ca.crt -keyfile ca.key'
          $ca -gencrl -crldays 9 -out empty.crl
          $ca -revoke named.crt
          $ca -gencrl -crldays 9 -out revoked.crl",
    );
    for mode in ["verify-ca", "verify-full"] {
        let query = format!("sslmode={mode}&sslrootcert=$DIR/ca.crt&sslcrl=$DIR/");
        expect_opens(&server.format_url(&format!("{query}empty.crl"))).await;
        expect_error(
            &server.format_url(&format!("{query}revoked.crl")),
            &["Denied", "Revoked"],
        )
        .await;
    }
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn client_certificate_authenticates() {
    let server = start_cluster();
    server.require_client_certificate();
    server.run_script(
        "cat client.crt client.key > client.pem
         openssl pkcs8 -topk8 -in client.key -nocrypt -outform DER -out client.pk8
         openssl pkcs8 -topk8 -in client.key -passout pass:hunter2 -out encrypted.key",
    );
    let format_url =
        |query: &str| server.format_url(&format!("password=&sslrootcert=$DIR/ca.crt&{query}"));
    let inline_key = fs::read_to_string(server.get_path("client.key"))
        .unwrap()
        .replace('\n', "%0A");

    for query in [
        "sslcert=$DIR/client.crt&sslkey=$DIR/client.key",
        "sslcert=$DIR/client.crt&sslkey=$DIR/client.pk8",
        "sslcert=$DIR/client.pem",
        &format!("ssl-cert=$DIR/client.crt&ssl-key={inline_key}"),
    ] {
        expect_opens(&format_url(query)).await;
    }
    for (query, fragments) in [
        ("", ["Denied", "client certificate"]),
        (
            "sslcert=$DIR/client.pem&sslcertmode=disable",
            ["Denied", "client certificate"],
        ),
        (
            "sslcert=$DIR/other_client.crt&sslkey=$DIR/other_client.key",
            ["Denied", "sslcert"],
        ),
        (
            &format!("sslcert=$DIR/other_client.crt&sslkey={inline_key}"),
            ["BadUrl", "`sslkey` (inline) is not the key"],
        ),
        ("sslcert=$DIR/client.crt", ["BadUrl", "sslrootcert"]),
        (
            "sslcert=$DIR/client.crt&sslkey=$DIR/encrypted.key&sslpassword=hunter2",
            ["BadUrl", "unencrypted"],
        ),
    ] {
        expect_error(&format_url(query), &fragments).await;
    }
}
