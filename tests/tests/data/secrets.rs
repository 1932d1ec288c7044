//! Secrets in runs: never stored in plaintext, and readable only by effects.

use std::assert_matches;
use std::fs::{self, File};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use serde_json::json;
use staterail::data::{DataError, Log, Secret, SecretKey};
use staterail::engine::Builder;
use staterail::store::internal::AttachmentId;
use staterail::store::{Access, Store, StoreResult};
use staterail::{Answer, Child, Engine, Error, Failure, Io, States, any_visit, workflow};
use staterail_tests::process::rerun_with_environment;
use staterail_tests::store::{self, Proxy, TestStore};
use tracing_subscriber::fmt::format::FmtSpan;

const CARD: &str = "card-marker-4242";
const RECEIPT: &str = "receipt-marker-77";
const PROMPT: &str = "prompt-marker-19";

/// The cards that the effect has seen.
type ChargedCards = Arc<Mutex<Vec<String>>>;

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Payment {
    #[state(initial)]
    Waiting {
        card: Secret<String>,
    },
    Charging {
        card: Secret<String>,
    },
    #[state(done)]
    Paid {
        receipt: Secret<String>,
    },
    #[state(failed)]
    Declined {
        error: Option<DataError>,
    },
}
use self::payment::*;

#[workflow(name = "payment", context = Log<Secret<String>>, services = ChargedCards)]
impl Payment {
    #[on]
    fn replace(s: &mut Waiting, earlier: &mut Log<Secret<String>>, card: Secret<String>) {
        earlier.push(&std::mem::replace(&mut s.card, card));
    }
    #[on]
    fn invent(s: &mut Waiting) {
        s.card = "made up".into();
    }
    #[on]
    fn pay(s: Waiting) -> Charging {
        Charging { card: s.card }
    }
    #[effect]
    async fn charge(s: &Charging, io: Io<ChargedCards>) -> Result<Secret<String>, DataError> {
        let card = io.open(&s.card).await?;
        io.lock().unwrap().push(card);
        io.note_secret("prompt", PROMPT);
        Ok(RECEIPT.into())
    }
    #[on(charge.ok)]
    fn paid(_: Charging, receipt: Secret<String>) -> Paid {
        Paid { receipt }
    }
    #[on(charge.err)]
    fn declined(_: Charging, failure: Failure<DataError>) -> Declined {
        let error = match failure {
            Failure::Error(error) => Some(error),
            _ => None,
        };
        Declined { error }
    }
}

struct PaymentFixture {
    store: TestStore,
    charged_cards: ChargedCards,
}

fn create_key(n: u8) -> SecretKey {
    [n; 32].into()
}

impl PaymentFixture {
    fn new() -> Self {
        Self {
            store: store::fresh(),
            charged_cards: ChargedCards::default(),
        }
    }

    fn create_builder(&self) -> Builder {
        Engine::builder(self.store.url()).register::<Payment>(self.charged_cards.clone())
    }

    async fn open(&self, current: u8) -> Engine {
        self.create_builder()
            .secret_key(create_key(current))
            .open()
            .await
            .unwrap()
    }

    async fn connect(&self) -> Arc<dyn Store> {
        staterail::store::open(self.store.url(), Access::Create)
            .await
            .unwrap()
    }

    async fn load_ciphertexts(&self) -> Vec<(AttachmentId, Vec<u8>)> {
        self.connect().await.list_secrets(None, 1000).await.unwrap()
    }
}

async fn start_payment(engine: &Engine, run: &str) {
    engine
        .start::<Payment>(run, Log::new(), Waiting { card: CARD.into() })
        .await
        .unwrap();
}

/// Sends `Pay`, and returns the error if the card could not be decrypted.
async fn send_payment(engine: &Engine, run: &str) -> Option<DataError> {
    engine
        .send(any_visit(run), PaymentEvent::Pay)
        .await
        .unwrap();
    let end = engine.finished::<Payment>(run).await.unwrap();
    end.get::<Declined>()
        .map(|declined| declined.error.unwrap())
}

async fn load_last_note(engine: &Engine, run: &str) -> String {
    let last = json!(engine.history_back(run, u64::MAX, 1).await.unwrap());
    last[0]["cause"]["spent"]["notes"][0][1]
        .as_str()
        .unwrap()
        .to_owned()
}

fn any_file_contains(directory: &Path, needle: &[u8]) -> bool {
    let paths = fs::read_dir(directory)
        .unwrap()
        .map(|file| file.unwrap().path());
    paths.filter(|path| path.is_file()).any(|path| {
        let bytes = fs::read(path).unwrap();
        bytes.windows(needle.len()).any(|window| window == needle)
    })
}

#[tokio::test]
async fn secret_is_never_in_plaintext_and_opens_after_a_restart() {
    // The subscriber is global.
    if !rerun_with_environment(&[]) {
        return;
    }
    let fixture = PaymentFixture {
        store: store::sqlite(),
        charged_cards: ChargedCards::default(),
    };
    let directory = fixture.store.directory();
    let log = File::create(directory.join("log")).unwrap();
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_span_events(FmtSpan::NEW)
        .with_writer(log)
        .init();

    let engine = fixture.open(1).await;
    start_payment(&engine, "in-the-clear").await;
    engine
        .send_json(any_visit("in-the-clear"), "replace", json!({"card": CARD}))
        .key("k")
        .await
        .unwrap();
    let mistyped = engine
        .send_json(
            any_visit("in-the-clear"),
            "replace",
            json!({"card": [CARD]}),
        )
        .await
        .unwrap_err();
    let waiting = engine.show("in-the-clear").await.unwrap();
    assert_eq!(
        waiting.state,
        json!({"Waiting": {"card": {"$secret": "redacted"}}})
    );
    engine.shutdown().await.unwrap();

    let engine = fixture.open(1).await;
    assert_eq!(send_payment(&engine, "in-the-clear").await, None);
    assert_eq!(*fixture.charged_cards.lock().unwrap(), [CARD]);

    let history = engine.history("in-the-clear", 0, 100).await.unwrap();
    let unsent = Payment::Waiting { card: CARD.into() };
    let shown = format!(
        "{mistyped} {mistyped:?} {waiting:?} {history:?} {} {unsent:?} {}",
        json!(history),
        json!(unsent)
    );
    fs::write(directory.join("shown"), shown).unwrap();
    for searched in ["runs.db-wal", "log"] {
        let bytes = fs::read(directory.join(searched)).unwrap();
        assert!(
            String::from_utf8_lossy(&bytes).contains("in-the-clear"),
            "{searched} is not in use"
        );
    }
    for marker in [CARD, RECEIPT, PROMPT] {
        assert!(
            !any_file_contains(directory, marker.as_bytes()),
            "{marker} leaked"
        );
    }
}

#[tokio::test]
async fn secret_without_a_key_is_refused() {
    let fixture = PaymentFixture::new();
    let engine = fixture.create_builder().open().await.unwrap();
    let refused = engine
        .start::<Payment>("run", Log::new(), Waiting { card: CARD.into() })
        .await;
    assert_matches!(refused, Err(Error::Data(DataError::NoKey)));
    assert_matches!(engine.show("run").await, Err(Error::UnknownRun { .. }));
}

#[tokio::test]
async fn action_cannot_create_a_secret() {
    let fixture = PaymentFixture::new();
    let engine = fixture.open(1).await;
    start_payment(&engine, "run").await;
    let refused = engine
        .send(any_visit("run"), PaymentEvent::Invent)
        .await
        .unwrap_err()
        .to_string();
    assert!(
        refused.starts_with("`state.Waiting.card` cannot be stored: a new `Secret`"),
        "{refused}"
    );
}

#[tokio::test]
async fn deduplication_compares_secrets_across_a_key_change() {
    let fixture = PaymentFixture::new();
    let replace = async |engine: &Engine, card: &str| {
        engine
            .send(
                any_visit("run"),
                PaymentEvent::Replace { card: card.into() },
            )
            .key("k")
            .await
    };
    let engine = fixture.open(1).await;
    start_payment(&engine, "run").await;
    assert_matches!(replace(&engine, "1234").await, Ok(Answer::Applied(receipt)) if !receipt.repeated);

    let engine = fixture
        .create_builder()
        .secret_key(create_key(2))
        .old_secret_key(create_key(1))
        .open()
        .await
        .unwrap();
    start_payment(&engine, "run").await;
    assert_matches!(replace(&engine, "1234").await, Ok(Answer::Applied(receipt)) if receipt.repeated);
    assert_matches!(replace(&engine, "1235").await, Err(Error::KeyReused { .. }));
    assert_eq!(fixture.load_ciphertexts().await.len(), 2);
}

#[tokio::test]
async fn swapped_modified_or_truncated_ciphertext_is_an_error() {
    let fixture = PaymentFixture::new();
    let engine = fixture.open(1).await;
    let runs = ["a", "b", "c", "d"];
    for run in runs {
        start_payment(&engine, run).await;
    }
    let mut rows = fixture.load_ciphertexts().await;
    (rows[0].0, rows[1].0) = (rows[1].0, rows[0].0);
    rows[2].1[40] ^= 1;
    rows[3].1.truncate(20);
    fixture.connect().await.rewrite_secrets(rows).await.unwrap();

    for run in runs {
        assert_eq!(send_payment(&engine, run).await, Some(DataError::Tampered));
    }
    assert!(fixture.charged_cards.lock().unwrap().is_empty());
}

/// Starts a run with a new secret before each page of secrets is read.
struct ConcurrentStarter {
    store: Arc<dyn Store>,
    engine: Engine,
    page_count: AtomicUsize,
}

impl Proxy for ConcurrentStarter {
    fn inner(&self) -> &dyn Store {
        &*self.store
    }

    async fn around<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        call.await
    }

    async fn intercept<T: Send>(
        &self,
        method: &'static str,
        call: impl Future<Output = StoreResult<T>> + Send,
    ) -> StoreResult<T> {
        if method == "secrets" {
            let page = self.page_count.fetch_add(1, Relaxed);
            assert!(page < 10, "the rotation does not end");
            start_payment(&self.engine, &format!("late-{page}")).await;
        }
        call.await
    }
}

#[tokio::test]
async fn rotation_terminates_while_new_secrets_arrive() {
    let fixture = PaymentFixture::new();
    start_payment(&fixture.open(1).await, "old").await;
    let starter = Arc::new(ConcurrentStarter {
        store: fixture.connect().await,
        engine: fixture.open(2).await,
        page_count: 0.into(),
    });
    let rotator = Engine::builder(starter.store()).secret_key(create_key(2));
    let rotator = rotator.old_secret_key(create_key(1)).open().await.unwrap();
    assert_eq!(rotator.rotate_secrets().await.unwrap().rotated, 1);
}

#[tokio::test]
async fn after_rotation_only_the_new_key_decrypts() {
    let fixture = PaymentFixture::new();
    let engine = fixture.open(1).await;
    for run in ["new", "old"] {
        start_payment(&engine, run).await;
    }
    for n in 0..300 {
        engine
            .send(
                any_visit("new"),
                PaymentEvent::Replace {
                    card: format!("card {n}").into(),
                },
            )
            .await
            .unwrap();
    }
    engine.shutdown().await.unwrap();
    let rotate = async |builder: Builder| {
        let rotation = builder
            .client()
            .secret_key(create_key(2))
            .open()
            .await
            .unwrap()
            .rotate_secrets()
            .await
            .unwrap();
        (rotation.rotated, rotation.skipped)
    };
    assert_eq!(rotate(fixture.create_builder()).await, (0, 302));
    assert_eq!(
        rotate(fixture.create_builder().old_secret_key(create_key(1))).await,
        (302, 0)
    );
    assert_eq!(rotate(fixture.create_builder()).await, (0, 0));

    assert_eq!(send_payment(&fixture.open(2).await, "new").await, None);
    assert_eq!(*fixture.charged_cards.lock().unwrap(), ["card 299"]);
    assert_eq!(
        send_payment(&fixture.open(1).await, "old").await,
        Some(DataError::UnknownKey)
    );
}

#[tokio::test]
async fn erasing_secrets_preserves_replay_and_other_runs() {
    let fixture = PaymentFixture::new();
    let engine = fixture.open(1).await;
    let card = Secret::from(CARD);
    for run in ["erased", "retained"] {
        engine
            .start::<Payment>(run, Log::new(), Waiting { card: card.clone() })
            .await
            .unwrap();
    }
    engine
        .send(any_visit("erased"), PaymentEvent::Replace { card })
        .await
        .unwrap();

    assert_eq!(engine.erase_secrets("erased").await.unwrap(), 2);
    assert_eq!(engine.erase_secrets("erased").await.unwrap(), 0);
    assert_matches!(
        engine.erase_secrets("typo").await,
        Err(Error::UnknownRun { .. })
    );
    assert_eq!(
        send_payment(&engine, "erased").await,
        Some(DataError::Erased)
    );
    assert!(engine.replay("erased").await.unwrap().agrees());
    assert_eq!(send_payment(&engine, "retained").await, None);
}

#[tokio::test]
async fn erased_ciphertext_is_removed_from_the_files() {
    let fixture = PaymentFixture {
        store: store::sqlite(),
        charged_cards: ChargedCards::default(),
    };
    let engine = fixture.open(1).await;
    start_payment(&engine, "run").await;
    let (_, ciphertext) = fixture.load_ciphertexts().await.remove(0);
    assert!(any_file_contains(
        fixture.store.directory(),
        &ciphertext[8..]
    ));

    assert_matches!(
        engine.erase(&Secret::from(CARD)).await,
        Err(Error::Invalid { .. })
    );
    let waiting = engine
        .snapshot::<Payment>("run")
        .await
        .unwrap()
        .get::<Waiting>()
        .unwrap();
    engine.erase(&waiting.card).await.unwrap();
    assert!(
        ciphertext[8..]
            .as_chunks::<16>()
            .0
            .iter()
            .all(|part| !any_file_contains(fixture.store.directory(), part))
    );
}

#[tokio::test]
async fn open_note_opens_only_notes() {
    let fixture = PaymentFixture::new();
    let engine = fixture.open(1).await;
    start_payment(&engine, "run").await;
    let (card, _) = fixture.load_ciphertexts().await.remove(0);
    send_payment(&engine, "run").await;

    let note = load_last_note(&engine, "run").await;
    assert_eq!(engine.open_note(&note).await.unwrap(), PROMPT);
    let refused = engine
        .open_note(&format!("secret:{card}"))
        .await
        .unwrap_err();
    assert_eq!(
        refused.to_string(),
        "the value cannot be read: the secret is of another type"
    );
    engine.erase_secrets("run").await.unwrap();
    assert_matches!(
        engine.open_note(&note).await,
        Err(Error::Data(DataError::Erased))
    );
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Order {
    #[state(initial)]
    Paying { card: Secret<String> },
    #[state(done)]
    Settled { payment: Payment },
    #[state(failed)]
    Unpaid,
}

#[workflow(name = "order")]
impl Order {
    #[child]
    fn payment(s: &order::Paying) -> Child<Payment> {
        Child::new(
            [s.card.clone()].into_iter().collect(),
            Waiting {
                card: s.card.clone(),
            },
        )
    }
    #[on(payment.ok)]
    fn settled(_: order::Paying, payment: Payment) -> order::Settled {
        order::Settled { payment }
    }
    #[on(payment.err)]
    fn unpaid(_: order::Paying, _failure: Failure<Payment>) -> order::Unpaid {
        order::Unpaid
    }
}

#[tokio::test]
async fn secrets_pass_to_a_child_and_back() {
    let fixture = PaymentFixture::new();
    let engine = fixture
        .create_builder()
        .register::<Order>(())
        .secret_key(create_key(1))
        .open()
        .await
        .unwrap();
    let run = engine
        .start::<Order>("order", (), order::Paying { card: CARD.into() })
        .await
        .unwrap();
    let child = engine.show("order").await.unwrap().effects[0].children[0].clone();
    assert_eq!(send_payment(&engine, &child).await, None);
    assert_eq!(*fixture.charged_cards.lock().unwrap(), [CARD]);

    run.wait_for::<order::Settled>().await.unwrap();
    assert_eq!(
        engine.erase_secrets("order").await.unwrap(),
        2,
        "the card and the receipt"
    );
}

#[tokio::test]
async fn handle_of_a_repeated_start_references_the_stored_secret() {
    let fixture = PaymentFixture::new();
    let engine = fixture.open(1).await;
    start_payment(&engine, "p").await;
    let again = engine.start::<Payment>("p", Log::new(), Waiting { card: CARD.into() });
    let card = again.await.unwrap().state().card;

    let other_fixture = PaymentFixture::new();
    let missing = other_fixture.open(1).await.erase(&card).await;
    assert_matches!(missing, Err(Error::Data(DataError::Missing)));
    engine.erase(&card).await.unwrap();
    assert_eq!(fixture.load_ciphertexts().await, []);
}
