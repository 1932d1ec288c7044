//! A generic workflow, stored under a name for each instantiation.

use serde::{Deserialize, Serialize};
use staterail::testing::Kit;
use staterail::{Child, Data, Error, States, any_visit, workflow};

pub trait Document: Data + Clone {
    const WORKFLOW_NAME: &str;
}

impl Document for String {
    const WORKFLOW_NAME: &str = "text-review";
}

impl Document for u64 {
    const WORKFLOW_NAME: &str = "number-review";
}

impl Document for u8 {
    const WORKFLOW_NAME: &str = "number-review";
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Review<D> {
    #[state(initial)]
    Open,
    Copying {
        document: D,
    },
    #[state(done)]
    Accepted {
        document: D,
    },
    #[state(done)]
    Withdrawn,
    #[state(failed)]
    Lost {
        reason: String,
    },
}
pub use review::*;

#[rustfmt::skip]
#[workflow(name = D::WORKFLOW_NAME)]
impl<D: Document> Review<D> {
    #[on] fn submit(_: Open, document: D) -> Copying<D> { Copying { document } }
    #[on] fn withdraw(_: Open) -> Withdrawn { Withdrawn }
    #[effect(harmless)] async fn copy(state: &Copying<D>) -> D { state.document.clone() }
    #[on(copy.ok)] fn accept(_: Copying<D>, document: D) -> Accepted<D> { Accepted { document } }
    #[on(copy.err)] fn lose(_: Copying<D>) -> Lost { Lost { reason: "copy failed".into() } }
}

#[derive(States, Clone, Serialize, Deserialize)]
enum ByteParent {
    #[state(initial)]
    Waiting,
}

#[rustfmt::skip]
#[workflow(name = "byte-parent")]
impl ByteParent {
    #[child] fn review(_: &byte_parent::Waiting) -> Child<Review<u8>> { Child::new((), Open) }
    #[on(review.ok)] fn ignore_success(_: &byte_parent::Waiting) {}
    #[on(review.err)] fn ignore_failure(_: &byte_parent::Waiting) {}
}

fn assert_names_both_instantiations(error: &Error) {
    let message = error.to_string();
    let expected = [
        "number-review",
        "Review<u64>",
        "Review<u8>",
        "name = T::NAME",
    ];
    assert!(
        expected.iter().all(|part| message.contains(part)),
        "{message}"
    );
}

#[tokio::test]
async fn each_instantiation_runs_under_its_own_name() -> Result<(), Error> {
    let kit = Kit::open(|engine| {
        engine
            .register::<Review<String>>(())
            .register::<Review<u64>>(())
    })
    .await?;
    kit.start::<Review<String>>("t", (), Open)
        .await?
        .submit("memo".into())
        .await?;
    kit.start::<Review<u64>>("n", (), Open)
        .await?
        .submit(7)
        .await?;
    kit.restart().await;

    assert_eq!(
        kit.wait_for::<Review<String>, Accepted<String>>("t")
            .await?
            .state()
            .document,
        "memo"
    );
    assert_eq!(
        kit.wait_for::<Review<u64>, Accepted<u64>>("n")
            .await?
            .state()
            .document,
        7
    );
    let error = kit
        .snapshot::<Review<u64>>("t")
        .await
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("text-review") && error.contains("number-review"),
        "{error}"
    );
    Ok(())
}

#[tokio::test]
async fn two_instantiations_with_one_name_are_refused() -> Result<(), Error> {
    let both = Kit::open(|engine| {
        engine
            .register::<Review<u64>>(())
            .register::<Review<u8>>(())
    })
    .await;
    assert_names_both_instantiations(&both.err().unwrap());
    let as_child = Kit::open(|engine| {
        engine
            .register::<Review<u64>>(())
            .register::<ByteParent>(())
    })
    .await;
    assert_names_both_instantiations(&as_child.err().unwrap());

    let kit = Kit::open(|engine| engine.register::<Review<u64>>(())).await?;
    assert_names_both_instantiations(&kit.start::<Review<u8>>("b", (), Open).await.unwrap_err());
    kit.start::<Review<u64>>("n", (), Open).await?;
    let sent = kit
        .send::<Review<u8>, _>(any_visit("n"), ReviewEvent::Submit { document: 1 })
        .await;
    assert_names_both_instantiations(&sent.unwrap_err());
    Ok(())
}
