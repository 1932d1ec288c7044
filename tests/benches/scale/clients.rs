//! Calls through the command line and over HTTP.

/// The task of a process that is a user's command line.
#[cfg(feature = "cli")]
pub const CLI_TASK: &str = "cli";

#[cfg(feature = "cli")]
pub async fn run_cli_main() -> std::process::ExitCode {
    use crate::workflows::{Claim, Journal};
    staterail::ops::cli::main(|builder| builder.register::<Journal>(()).register::<Claim>(())).await
}

/// Runs `command`, whose arguments contain no spaces, in a new process.
#[cfg(feature = "cli")]
pub fn run_cli(url: &str, command: &str) {
    let arguments: Vec<_> = ["--store", url]
        .into_iter()
        .chain(command.split(' '))
        .collect();
    staterail_tests::bench::run_subprocess(&format!("{CLI_TASK} {command}"), &arguments);
}

/// An inspector on loopback, and one connection to it.
#[cfg(feature = "web")]
pub struct HttpClient {
    agent: ureq::Agent,
    address: std::net::SocketAddr,
    authorization: String,
    /// Dropping it stops the server.
    _server: tokio::task::JoinSet<std::io::Result<()>>,
}

#[cfg(feature = "web")]
impl HttpClient {
    pub async fn start(engine: &staterail::Engine) -> Self {
        let inspector = staterail::ops::web::Inspector::new(engine.clone());
        let inspector = inspector.expect("the inspector has an access token");
        let authorization = format!("Bearer {}", inspector.access_token());
        let server = inspector.bind(([127, 0, 0, 1], 0).into()).await;
        let server = server.expect("a port is free");
        Self {
            agent: ureq::Agent::config_builder().proxy(None).build().into(),
            address: server.address(),
            authorization,
            _server: [server.run(std::future::pending())].into_iter().collect(),
        }
    }

    /// Sends `request`, which is `PATH` for a GET or `PATH JSON` for a POST, and returns the body of
    /// the response.
    pub fn send_request(&self, request: &str) -> String {
        let (path, body) = request.split_once(' ').unwrap_or((request, ""));
        let url = format!("http://{}/{path}", self.address);
        let response = match body {
            "" => self
                .agent
                .get(url)
                .header("authorization", &self.authorization)
                .call(),
            _ => (self
                .agent
                .post(url)
                .header("authorization", &self.authorization))
            .content_type("application/json")
            .send(body),
        };
        let text = response.and_then(|response| response.into_body().read_to_string());
        text.unwrap_or_else(|error| panic!("request `{request}` failed: {error}"))
    }
}
