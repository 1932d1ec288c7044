//! An error's text does not reveal the secrets that its attempt opened.

use serde::{Deserialize, Serialize};
use staterail::data::{Secret, SecretKey};
use staterail::{AttemptError, EffectResult, Engine, Failure, Io, States, workflow};
use staterail_tests::store;

#[derive(Serialize, Deserialize, Debug)]
struct Credentials {
    password: String,
    pin: u32,
}

#[derive(States, Clone, Serialize, Deserialize)]
enum Login {
    #[state(initial)]
    Connecting(Secret<Credentials>),
    #[state(done)]
    Connected,
    #[state(failed)]
    Failed(String),
}
use login::*;

#[workflow(name = "login")]
impl Login {
    #[effect(harmless, retry(attempts = 1))]
    async fn connect(Connecting(secret): &Connecting, io: Io<()>) -> EffectResult<()> {
        let Credentials { password, pin } = io.open(secret).await?;
        let encoded = password.replace('/', "%2F");
        Err(format!("no route to /login?p={encoded}&n={pin} for {password:?}").into())
    }

    #[on(connect.ok)]
    fn succeed(_: Connecting) -> Connected {
        Connected
    }

    #[on(connect.err)]
    fn fail(_: Connecting, failure: Failure<AttemptError>) -> Failed {
        Failed(failure.to_string())
    }
}

#[tokio::test]
async fn error_text_masks_opened_secrets() {
    let store = store::fresh();
    let builder = Engine::builder(store.url()).secret_key(SecretKey::from([7; 32]));
    let engine = builder.register::<Login>(()).open().await.unwrap();
    let secret = Secret::new(&Credentials {
        password: "hunter2/größe".into(),
        pin: 4711,
    });
    let run = engine.start::<Login>("login", (), Connecting(secret));
    let end = run.await.unwrap().finished().await.unwrap();

    let expected = r#"no route to /login?p=…%2F…&n=… for "…/…""#;
    assert!(matches!(end.state(), Login::Failed(message) if message == expected));
    let history = format!("{:?}", engine.history("login", 0, 100).await.unwrap());
    assert!(!history.contains("hunter2"), "{history}");
}
