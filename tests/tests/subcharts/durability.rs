//! Two instances of a subchart in a durable run.

use staterail::testing::{Kit, Tour};
use staterail::{Engine, Error, In, any_visit};
use staterail_tests::store;

use crate::subcharts::approvals::{Notifying, Pending, REMINDER_INTERVAL};
use crate::subcharts::expense::*;

async fn open_kit(outbox: &Outbox) -> Result<Kit, Error> {
    Kit::open(|engine| engine.register::<Expense>(outbox.clone())).await
}

#[tokio::test]
async fn each_instance_has_its_own_context_timer_and_count() -> Result<(), Error> {
    let outbox = Outbox::default();
    let kit = open_kit(&outbox).await?;
    let run = kit
        .start::<Expense>("e", create_policies(), In::new(Notifying))
        .await?;
    kit.advance(REMINDER_INTERVAL).await;
    let manager = kit.expect::<Expense, In<Manager, Pending>>("e").await?;
    assert!(manager.manager_approve("controller").await.is_err());
    kit.send(
        any_visit("e"),
        ExpenseEvent::ManagerApprove { by: "lead".into() },
    )
    .await?;

    let dropped = run.wait_for::<Dropped>().await?;
    assert_eq!(dropped.state().reason, "finance");
    assert_eq!(
        outbox.list_recipients(),
        ["lead", "lead", "controller", "controller"]
    );
    let Policies { manager, finance } = dropped.context();
    assert_eq!((manager.request_count, finance.request_count), (2, 2));
    assert_eq!(kit.elapsed(), 3 * REMINDER_INTERVAL);
    Ok(())
}

#[tokio::test]
async fn event_of_one_instance_is_refused_in_the_other() -> Result<(), Error> {
    let kit = open_kit(&Outbox::default()).await?;
    let run = kit
        .start::<Expense>("e", create_policies(), In::new(Notifying))
        .await?;
    run.wait_for::<In<Manager, Pending>>()
        .await?
        .manager_approve("lead")
        .await?;
    kit.expect::<Expense, In<Finance, Pending>>("e").await?;

    let event = ExpenseEvent::ManagerApprove {
        by: "controller".into(),
    };
    let error = kit
        .send(any_visit("e"), event)
        .await
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("`manager_approve` is not a transition out of `Finance.Pending`"),
        "{error}"
    );
    Ok(())
}

#[tokio::test]
async fn stub_replaces_the_effect_of_one_instance() -> Result<(), Error> {
    let outbox = Outbox::default();
    let kit = open_kit(&outbox).await?;
    kit.stub(ExpenseOutcome::FinanceNotify)
        .err("mailbox full".into());
    let run = kit
        .start::<Expense>("e", create_policies(), In::new(Notifying))
        .await?;
    run.wait_for::<In<Manager, Pending>>()
        .await?
        .manager_approve("lead")
        .await?;

    assert_eq!(
        run.wait_for::<Dropped>().await?.state().reason,
        "`finance_notify`: mailbox full"
    );
    assert_eq!(outbox.list_recipients(), ["lead"]);
    assert_eq!(kit.calls(ExpenseOutcome::FinanceNotify).len(), 2);
    Ok(())
}

#[tokio::test]
async fn run_resumes_from_every_crash_point_with_one_key_for_each_instance() -> Result<(), Error> {
    Kit::restart_everywhere(
        |engine| engine.register::<Expense>(Outbox::default()),
        async |kit| {
            kit.stub(ExpenseOutcome::ManagerNotify).ok(());
            kit.stub(ExpenseOutcome::FinanceNotify).ok(());
            let run = kit
                .start::<Expense>("e", create_policies(), In::new(Notifying))
                .await?;
            run.wait_for::<In<Manager, Pending>>()
                .await?
                .manager_approve("lead")
                .await?;
            let finance = run.wait_for::<In<Finance, Pending>>().await?;
            finance.finance_approve("controller").await?;
            assert_eq!(
                run.wait_for::<Paid>().await?.state().released_by,
                "controller"
            );

            let (first, second) = (
                kit.calls(ExpenseOutcome::ManagerNotify),
                kit.calls(ExpenseOutcome::FinanceNotify),
            );
            assert!(second.iter().all(|call| call.key == second[0].key));
            assert!(first.iter().all(|call| call.key != second[0].key));
            Ok(())
        },
    )
    .await?;
    Ok(())
}

#[tokio::test]
async fn new_engine_resumes_in_the_second_instance() -> Result<(), Error> {
    let (store, outbox) = (store::fresh(), Outbox::default());
    let open = || {
        Engine::builder(store.url())
            .register::<Expense>(outbox.clone())
            .open()
    };
    let engine = open().await?;
    let run = engine
        .start::<Expense>("e", create_policies(), In::new(Notifying))
        .await?;
    run.wait_for::<In<Manager, Pending>>()
        .await?
        .manager_approve("lead")
        .await?;
    let token = run.wait_for::<In<Finance, Pending>>().await?.token();
    drop((run, engine));

    let engine = open().await?;
    let snapshot = engine.snapshot::<Expense>("e").await?;
    assert_eq!(
        Vec::from_iter(snapshot.timers().map(|timer| timer.0)),
        ["finance_remind"]
    );
    engine
        .send(
            token,
            ExpenseEvent::FinanceApprove {
                by: "controller".into(),
            },
        )
        .await?;
    assert!(engine.finished::<Expense>("e").await?.is::<Paid>());
    assert_eq!(outbox.list_recipients(), ["lead", "controller"]);
    Ok(())
}

#[tokio::test]
async fn generated_paths_cover_both_instances() -> Result<(), Error> {
    let tour = Tour::<Expense>::new(create_policies(), In::new(Notifying))
        .event(ExpenseEvent::ManagerApprove { by: "lead".into() })
        .event(ExpenseEvent::FinanceApprove {
            by: "controller".into(),
        })
        .err(ExpenseOutcome::ManagerNotify, "bounced".into())
        .err(ExpenseOutcome::FinanceNotify, "bounced".into());
    tour.walk().await?.assert_complete();
    Ok(())
}
