//! What effects, timers and children hand to each other: tokens, blobs and secrets.

use serde::{Deserialize, Serialize};
use staterail::data::{Blob, Secret, SecretKey};
use staterail::engine::{Location, Park};
use staterail::{Child, Engine, Failure, Io, States, Token, any_visit, workflow};
use staterail_tests::services::*;
use staterail_tests::store;
use tokio::time::sleep;

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Signing {
    #[state(initial, defer(sign))]
    Rendering { title: Blob<String> },
    Asking {
        text: Blob<String>,
        link: Option<Token>,
    },
    Sealing {
        text: Blob<String>,
        pin: Secret<String>,
    },
    #[state(done)]
    Signed { text: Blob<String> },
    #[state(failed)]
    Unsigned,
}
use self::signing::*;

#[workflow(name = "signing", services = MockServices)]
impl Signing {
    #[effect(harmless)]
    async fn render(rendering: &Rendering, io: Io<MockServices>) -> Result<Blob<String>, String> {
        MockServices::call(&io, "render")
            .await
            .map_err(|error| error.to_string())?;
        Ok(Blob::new(
            &(io.load(&rendering.title).await.unwrap() + " in full"),
        ))
    }
    #[on(render.ok)]
    fn rendered(_: Rendering, text: Blob<String>) -> Asking {
        Asking { text, link: None }
    }
    #[on(render.err)]
    fn not_rendered(_: Rendering, _failure: Failure<String>) -> Unsigned {
        Unsigned
    }

    #[effect(after = "30s")]
    async fn remind(_: &Asking, io: Io<MockServices>) -> Result<Option<Token>, MockError> {
        MockServices::call(&io, "remind").await.map(|_| io.token())
    }
    #[on(remind.ok)]
    fn reminded(asking: &mut Asking, link: Option<Token>) {
        asking.link = link;
    }
    #[on(remind.err)]
    fn not_reminded(_: &mut Asking, _failure: Failure<MockError>) {}
    #[on]
    fn sign(asking: Asking, pin: Secret<String>) -> Sealing {
        Sealing {
            text: asking.text,
            pin,
        }
    }

    #[effect(harmless)]
    async fn seal(sealing: &Sealing, io: Io<MockServices>) -> Result<Blob<String>, String> {
        let (text, pin) = (
            io.load(&sealing.text).await.unwrap(),
            io.open(&sealing.pin).await.unwrap(),
        );
        Ok(Blob::new(&format!("{text}, {} digits", pin.len())))
    }
    #[on(seal.ok)]
    fn sealed(_: Sealing, text: Blob<String>) -> Signed {
        Signed { text }
    }
    #[on(seal.err)]
    fn not_sealed(_: Sealing, _failure: Failure<String>) -> Unsigned {
        Unsigned
    }
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Deal {
    #[state(initial)]
    Closing,
    Stranded,
    #[state(done)]
    Closed {
        contract: Signing,
    },
}
use self::deal::*;

#[workflow(name = "deal", allow(shape))]
impl Deal {
    #[child]
    fn contract(_: &Closing) -> Child<Signing> {
        Child::new(
            (),
            Rendering {
                title: Blob::new(&"A lease".to_owned()),
            },
        )
    }
    #[on(contract.ok)]
    fn closed(_: Closing, contract: Signing) -> Closed {
        Closed { contract }
    }
    #[on(contract.err)]
    fn stranded(_: Closing, _failure: Failure<Signing>) -> Stranded {
        Stranded
    }
}

async fn open(store: impl Into<Location>, services: &MockServices) -> Engine {
    let key: SecretKey = "7f".repeat(32).parse().unwrap();
    Engine::builder(store)
        .register::<Deal>(())
        .register::<Signing>(services.clone())
        .secret_key(key)
        .open()
        .await
        .unwrap()
}

async fn start(engine: &Engine) -> String {
    engine.start::<Deal>("d", (), Closing).await.unwrap();
    engine
        .show("d")
        .await
        .unwrap()
        .effects
        .remove(0)
        .children
        .remove(0)
}

fn sign() -> SigningEvent {
    SigningEvent::Sign {
        pin: Secret::new(&"864209".to_owned()),
    }
}

#[tokio::test]
async fn a_held_secret_and_a_childs_blobs_are_committed_with_their_steps() {
    let (store, services) = (store::fresh(), MockServices::default());
    services.script("render", [succeed_on_release()]);
    let engine = open(store.url(), &services).await;
    let child = start(&engine).await;
    let first = expect_held(
        engine
            .send(any_visit(&child), sign())
            .key("k")
            .await
            .unwrap(),
    );
    assert_eq!(
        expect_held(
            engine
                .send(any_visit(&child), sign())
                .key("k")
                .await
                .unwrap()
        ),
        first
    );
    assert!(
        !serde_json::to_string(&engine.show(&child).await.unwrap())
            .unwrap()
            .contains("\"864209\"")
    );

    services.release("render");
    let end = with_timeout(engine.finished::<Deal>("d")).await.unwrap();
    let Deal::Closed {
        contract: Signing::Signed { text },
    } = end.state()
    else {
        panic!("it was not signed")
    };
    assert_eq!(
        load_taken_edges(&engine, &child).await,
        ["rendered", "sign", "sealed"]
    );
    let direct = staterail::store::open(store.url(), staterail::store::Access::Existing)
        .await
        .unwrap();
    assert_eq!(
        direct
            .delete_runs(&[engine.show(&child).await.unwrap().summary.number])
            .await
            .unwrap(),
        1
    );
    assert_eq!(
        engine.load(text).await.unwrap(),
        "A lease in full, 6 digits"
    );
}

#[tokio::test(start_paused = true)]
async fn a_timer_starts_an_effect_that_can_link_to_its_own_visit() {
    let (shared, services) = (store::paused(), MockServices::default());
    let engine = open(shared.connect(), &services).await;
    let child = start(&engine).await;
    sleep(secs(29)).await;
    assert_eq!(services.order(), ["render"]);
    sleep(secs(100)).await;
    assert_eq!(services.order(), ["render", "remind"]);

    let run = engine.wait_for::<Signing, Asking>(&child).await.unwrap();
    assert_eq!(run.state().link, Some(run.token()));
    assert_eq!(
        load_taken_edges(&engine, &child).await,
        ["rendered", "reminded"]
    );
}

#[tokio::test]
async fn a_run_that_nothing_can_move_is_parked_and_not_finished() {
    let (store, services) = (store::fresh(), MockServices::default());
    services.script("render", [MockBehavior::Fail(MockError::Denied)]);
    let engine = open(store.url(), &services).await;
    engine.start::<Deal>("d", (), Closing).await.unwrap();
    assert_eq!(wait_until_parked(&engine, "d").await, Park::Stuck);
}
