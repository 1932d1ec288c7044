//! The `order` workflow and its ledger.

use std::assert_matches;
use std::time::Duration;

use staterail::testing::{Kit, Tour};
use staterail::{Answer, Error, any_visit};
use staterail_examples::order::states::{
    Cancelled, Charging, Confirming, Review, Scoring, Shipped, Unsettled,
};
use staterail_examples::order::{
    Account, Cart, Fault, Ledger, Order, OrderEvent, OrderOutcome, Risk, Services,
    deliver_webhooks, stand_in,
};

const REFUNDED: Account = Account {
    units: 0,
    cents: 0,
    parcels: 0,
    charge_calls: 1,
};

fn cart(item: &str, cents: u32, billed_in: &str, ship_to: &str) -> Cart {
    Cart {
        item: item.into(),
        units: 1,
        cents,
        billed_in: billed_in.into(),
        ship_to: ship_to.into(),
    }
}

fn plain() -> Cart {
    cart("kettle", 4_000, "DE", "DE")
}

fn risk(score: f64) -> Risk {
    Risk {
        reason: "a reason".into(),
        score,
    }
}

async fn shop() -> Result<(Kit, Ledger), Error> {
    let ledger = Ledger::open(":memory:").unwrap();
    let services = Services {
        ledger: ledger.clone(),
        model: stand_in(),
    };
    Ok((
        Kit::open(|engine| engine.register::<Order>(services)).await?,
        ledger,
    ))
}

/// Starts the order `o`, and delivers its webhook once the charge has returned.
async fn place(kit: &Kit, ledger: &Ledger, cart: Cart) -> Result<(), Error> {
    kit.start::<Order>("o", cart, Scoring).await?;
    kit.settle().await;
    deliver_webhooks(kit, ledger).await.unwrap();
    Ok(())
}

#[tokio::test]
async fn every_transition_can_be_taken() -> Result<(), Error> {
    let tour = Tour::<Order>::new(plain(), Scoring)
        .ok(OrderOutcome::Score, risk(0.49))
        .ok(OrderOutcome::Score, risk(0.5))
        .event(OrderEvent::Paid {
            payment: "p".into(),
        });
    tour.walk().await?.assert_complete();
    Ok(())
}

#[tokio::test]
async fn a_plain_order_is_charged_once_and_shipped() -> Result<(), Error> {
    let (kit, ledger) = shop().await?;
    place(&kit, &ledger, plain()).await?;
    kit.expect::<Order, Shipped>("o").await?;
    let sold = Account {
        units: 1,
        cents: 4_000,
        parcels: 1,
        charge_calls: 1,
    };
    assert_eq!(ledger.account("o").await, Ok(sold));
    assert_eq!(ledger.webhooks().await, Ok(Vec::new()));
    Ok(())
}

#[tokio::test]
async fn an_order_that_fails_at_any_step_holds_nothing() -> Result<(), Error> {
    for (cart, why, account) in [
        (
            cart("toaster", 4_000, "DE", "DE"),
            "out of stock",
            Account::default(),
        ),
        (
            cart("kettle", 300_000, "DE", "DE"),
            "the card was declined",
            REFUNDED,
        ),
        (
            cart("kettle", 4_000, "AQ", "AQ"),
            "no carrier goes there",
            REFUNDED,
        ),
    ] {
        let (kit, ledger) = shop().await?;
        place(&kit, &ledger, cart).await?;
        assert_eq!(kit.expect::<Order, Cancelled>("o").await?.state().why, why);
        assert_eq!(ledger.account("o").await, Ok(account));
    }
    Ok(())
}

#[tokio::test]
async fn a_risky_order_waits_for_a_person_and_is_not_charged_if_they_say_no() -> Result<(), Error> {
    let (kit, ledger) = shop().await?;
    place(&kit, &ledger, cart("kettle", 90_000, "US", "DE")).await?;
    let review = kit.expect::<Order, Review>("o").await?;
    assert_eq!(
        review.state().why,
        "a high price and a card from another country"
    );
    review.cancel().by("reviewer").await?;
    kit.expect::<Order, Cancelled>("o").await?;
    assert_eq!(ledger.account("o").await, Ok(Account::default()));
    Ok(())
}

#[tokio::test]
async fn a_webhook_that_overtakes_the_charge_is_held_and_then_applied() -> Result<(), Error> {
    let (kit, _) = shop().await?;
    kit.stub(OrderOutcome::Charge)
        .after(Duration::from_secs(5))
        .ok(());
    kit.start::<Order>("o", plain(), Scoring).await?;
    kit.expect::<Order, Charging>("o").await?;
    let answer = kit
        .send(
            any_visit("o"),
            OrderEvent::Paid {
                payment: "p".into(),
            },
        )
        .await?;
    assert_matches!(answer, Answer::Held(_));
    assert_eq!(
        kit.wait_for::<Order, Shipped>("o").await?.state().payment,
        "p"
    );
    Ok(())
}

#[tokio::test]
async fn cancelling_in_mid_charge_waits_for_the_charge_and_refunds_it() -> Result<(), Error> {
    let (kit, _) = shop().await?;
    kit.stub(OrderOutcome::Charge)
        .after(Duration::from_secs(5))
        .ok(());
    kit.start::<Order>("o", plain(), Scoring).await?;
    let answer = kit.expect::<Order, Charging>("o").await?.cancel().await?;
    assert_matches!(answer, Answer::Held(_));

    kit.wait_for::<Order, Cancelled>("o").await?;
    assert_eq!(kit.elapsed(), Duration::from_secs(5));
    let (charge, refund) = (
        kit.calls(OrderOutcome::Charge),
        kit.calls(OrderOutcome::Refund),
    );
    assert_eq!(refund[0].undoes, [&*charge[0].key]);
    Ok(())
}

#[tokio::test]
async fn a_refund_that_fails_keeps_the_order_open_until_it_is_settled() -> Result<(), Error> {
    let (kit, ledger) = shop().await?;
    kit.stub(OrderOutcome::Refund)
        .err(Fault::Refused("frozen".into()))
        .ok(());
    kit.start::<Order>("o", plain(), Scoring).await?;
    kit.expect::<Order, Confirming>("o").await?;
    kit.advance(Duration::from_mins(15)).await;

    let unsettled = kit.expect::<Order, Unsettled>("o").await?;
    assert_eq!(ledger.account("o").await.unwrap().cents, 4_000);
    unsettled.settle().await?;
    kit.expect::<Order, Cancelled>("o").await?;
    let undone: Vec<_> = kit
        .calls(OrderOutcome::Refund)
        .into_iter()
        .map(|call| call.undoes)
        .collect();
    assert_eq!(
        undone,
        vec![[kit.calls(OrderOutcome::Charge).remove(0).key]; 2]
    );
    Ok(())
}

#[tokio::test]
async fn the_ledger_acts_once_for_a_key_and_counts_every_call() -> Result<(), Fault> {
    let ledger = Ledger::open(":memory:")?;
    for key in ["a", "a", "b"] {
        ledger.charge(key, "o", &plain()).await?;
    }
    let account = ledger.account("o").await?;
    assert_eq!((account.cents, account.charge_calls), (8_000, 3));
    Ok(())
}

#[tokio::test]
async fn the_ledger_restocks_once_and_refuses_what_was_undone_on_its_way() -> Result<(), Fault> {
    let ledger = Ledger::open(":memory:")?;
    let all = Cart {
        units: 3,
        ..cart("teapot", 1, "DE", "DE")
    };
    ledger.reserve("a", "o", &all).await?;
    for key in ["a", "a", "late"] {
        ledger.undo(key).await?;
    }
    assert_eq!(
        ledger.reserve("late", "o", &all).await,
        Err(Fault::Refused("it was undone".into()))
    );
    ledger.reserve("b", "o", &all).await?;
    assert_eq!(
        ledger.reserve("c", "o", &all).await,
        Err(Fault::Refused("out of stock".into()))
    );
    Ok(())
}
