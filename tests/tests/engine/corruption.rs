//! The readers of checkpoints and tokens, on bytes that were harmed at random.

use std::assert_matches;
use std::cell::Cell;
use std::panic;
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use staterail::store::Store;
use staterail::store::internal::{Attachments, Change, RunMetadata, RunRow, RunWrite};
use staterail::{Error, Token, any_visit};
use staterail_tests::services::*;
use staterail_tests::{corrupt_bytes, store};
use tokio::time::sleep;

use crate::engine::workflows::order::{self, OrderEvent};
use crate::engine::workflows::support;

/// Stores `checkpoint` in place of a run's own, and makes the run due.
pub async fn overwrite(store: &Arc<dyn Store>, row: RunRow, checkpoint: Vec<u8>) {
    let write = RunWrite {
        id: row.id,
        number: row.number,
        parent_id: None,
        expected_revision: row.revision,
        previous_metadata: Some(row.metadata.clone()),
        metadata: RunMetadata {
            due_at: Some(0),
            owner: None,
            ..row.metadata
        },
        timestamp: row.updated_at,
        checkpoint,
        history: Vec::new(),
        dedup_records: Vec::new(),
        chunks: Vec::new(),
        deleted_chunk_groups: Vec::new(),
        consumed_message_ids: Vec::new(),
        search: Default::default(),
        attachments: Attachments::default(),
    };
    let change = Change {
        runs: vec![write],
        ..Change::default()
    };
    store.commit(vec![change.into()]).await.remove(0).unwrap();
}

thread_local! {
    /// Counts those that the engine or tokio catches too.
    static PANICS: Cell<u32> = const { Cell::new(0) };
}

#[tokio::test(start_paused = true)]
async fn a_harmed_checkpoint_never_panics_and_holds_up_no_other_run() {
    let earlier = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        PANICS.set(PANICS.get() + 1);
        earlier(info);
    }));
    let (memory, services) = (
        staterail::store::Memory::new().unwrap(),
        MockServices::default(),
    );
    let (store, rounds) = (memory.connect(), 400);

    // Each run has an attempt under way, a held event and something to undo.
    services.script("charge", vec![MockBehavior::Hang; rounds]);
    let engine = order::open(memory.connect(), &services).await;
    for round in 0..rounds {
        let id = round.to_string();
        order::start(&engine, &id).await;
        services.wait_for_calls("charge", round + 1).await;
        expect_held(
            engine
                .send(any_visit(id), OrderEvent::Cancel)
                .await
                .unwrap(),
        );
    }
    drop(engine);
    let mut rng = fastrand::Rng::with_seed(7);
    for round in 0..rounds {
        let row = store.load_run(&round.to_string().into()).await;
        let row = row.unwrap().unwrap();
        let mut corrupted = row.checkpoint.to_vec();
        corrupt_bytes(&mut corrupted, &mut rng);
        overwrite(&store, row, corrupted).await;
    }

    let engine = order::open(memory.connect(), &services).await;
    sleep(secs(2)).await;
    let mut unreadable = 0;
    for round in 0..rounds {
        let id = round.to_string();
        unreadable += usize::from(with_timeout(engine.show(&id)).await.is_err());
        drop(with_timeout(engine.send(any_visit(&id), OrderEvent::Cancel)).await);
        drop(with_timeout(engine.replay(&id)).await);
        assert_eq!(PANICS.get(), 0, "round {round}");
    }
    assert!((100..rounds - 20).contains(&unreadable), "{unreadable}");
    order::start(&engine, "sound").await;
    with_timeout(engine.wait_for::<order::Order, order::Confirming>("sound"))
        .await
        .unwrap();
}

#[tokio::test]
async fn a_harmed_token_never_moves_a_run_that_has_left_its_visit() {
    let store = store::fresh();
    let engine = support::open(store.url(), &MockServices::default()).await;
    let review = support::in_review(&engine, "ticket").await;
    let token = URL_SAFE_NO_PAD.decode(review.token().to_string()).unwrap();
    let sending = review.approve("ada".into()).await.unwrap();
    with_timeout(sending.finished()).await.unwrap();

    let (mut rng, mut read) = (fastrand::Rng::with_seed(11), 0);
    for _ in 0..1000 {
        let mut corrupted = token.clone();
        corrupt_bytes(&mut corrupted, &mut rng);
        let Ok(corrupted) = URL_SAFE_NO_PAD.encode(corrupted).parse::<Token>() else {
            continue;
        };
        read += 1;
        assert_eq!(corrupted.to_string().parse::<Token>().unwrap(), corrupted);
        let error = engine.send(corrupted, support::approve("eve")).await;
        assert_matches!(
            error,
            Err(Error::Stale { .. }
                | Error::UnknownRun { .. }
                | Error::Invalid { .. }
                | Error::Ended { .. }
                | Error::Refused(_))
        );
    }
    assert!((100..900).contains(&read), "{read}");
}
