//! What the conformance cases cannot show: data, effects, timers, forks, joins and branches.

use serde::{Deserialize, Serialize};
use staterail::{
    DeepHistory, EffectError, Either, History, Outcome, Progress, Reason, Snapshot, States,
    workflow,
};

use crate::machine::{reload, seconds};

#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Contract {
    #[state(initial, defer(resume))]
    Drafted,
    #[state(nested)]
    Review(Desk),
    Paused,
    #[state(done)]
    Signed {
        terms: String,
    },
    #[state(failed)]
    Dropped {
        why: String,
    },
}

#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Desk {
    #[state(initial, nested)]
    Legal(Reading),
    #[state(parallel)]
    Signing(Buyer, Seller),
}

#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reading {
    #[state(initial)]
    First {
        notes: u8,
    },
    Second {
        notes: u8,
    },
}

#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Buyer {
    #[state(initial)]
    Asked { offer: u32 },
    #[state(done)]
    Agreed { offer: u32 },
}

#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Seller {
    #[state(initial)]
    Asked { price: u32 },
    #[state(done)]
    Agreed { price: u32 },
}

use contract::*;
use reading::{First, Second};

#[workflow(context = Vec<String>)]
impl Contract {
    #[on]
    fn submit(_: Drafted) -> Review {
        Review
    }
    #[exit]
    fn left_review(_: &Review, log: &mut Vec<String>) {
        log.push("left Review".into());
    }
    #[after("60s")]
    fn lapse(_: Review) -> Dropped {
        Dropped {
            why: "lapsed".into(),
        }
    }
    #[on]
    fn read(s: First, notes: u8) -> Either<Second, Dropped> {
        match notes {
            0 => Either::B(Dropped {
                why: "blank".into(),
            }),
            _ => Either::A(Second {
                notes: s.notes + notes,
            }),
        }
    }
    #[effect]
    async fn notify(_: &Second) -> Result<(), String> {
        Ok(())
    }
    #[on(notify.ok)]
    fn notified(_: &mut Second) {}
    #[on(err)]
    fn hold(_: Review, log: &mut Vec<String>, error: EffectError) -> Paused {
        log.push(error.to_string());
        Paused
    }
    #[on]
    fn clear(_: Second) -> (buyer::Asked, seller::Asked) {
        (buyer::Asked { offer: 90 }, seller::Asked { price: 100 })
    }
    #[on]
    fn offer(_: First, offer: u32) -> buyer::Asked {
        buyer::Asked { offer }
    }
    #[on]
    fn buy(s: buyer::Asked) -> buyer::Agreed {
        buyer::Agreed { offer: s.offer }
    }
    #[on]
    fn sell(s: seller::Asked) -> seller::Agreed {
        seller::Agreed { price: s.price }
    }
    #[on(haggle)]
    fn raise(s: &mut buyer::Asked, by: u32) {
        s.offer += by;
    }
    #[on(haggle)]
    fn lower(s: &mut seller::Asked, by: u32) {
        s.price -= by;
    }
    #[auto]
    fn sign(buyer: buyer::Agreed, seller: seller::Agreed) -> Signed {
        Signed {
            terms: format!("{} for {}", buyer.offer, seller.price),
        }
    }
    #[on]
    fn pause(_: Review) -> Paused {
        Paused
    }
    #[on]
    fn resume(_: Paused) -> DeepHistory<Review> {
        DeepHistory::new()
    }
    #[on]
    fn restart(_: Paused) -> History<Review> {
        History::new()
    }
}

fn second_reading() -> Snapshot<Contract> {
    let first: ContractMachine<First> = ContractMachine::new(Vec::new(), Drafted).submit();
    let ContractFirstRead::Second(second) = first.read(3) else {
        panic!("dropped")
    };
    second.into_snapshot()
}

fn after(mut contract: Snapshot<Contract>, events: &[ContractEvent]) -> Snapshot<Contract> {
    for event in events {
        contract = reload(&contract);
        contract.step(event.clone()).unwrap();
    }
    contract
}

#[test]
fn deep_history_restores_the_leaf_with_its_data_after_a_reload() {
    let resumed = after(
        second_reading(),
        &[ContractEvent::Pause, ContractEvent::Resume],
    );
    assert_eq!(
        resumed.state(),
        &Contract::Review(Desk::Legal(Reading::Second { notes: 3 }))
    );
}

#[test]
fn shallow_history_enters_the_remembered_child_by_default() {
    let restarted = after(
        second_reading(),
        &[ContractEvent::Pause, ContractEvent::Restart],
    );
    assert_eq!(
        restarted.state(),
        &Contract::Review(Desk::Legal(Reading::First { notes: 0 }))
    );
}

#[test]
fn history_starts_timers_anew_and_does_not_repeat_an_effect_that_acted() {
    let mut contract = second_reading();
    contract
        .settle(ContractOutcome::Notify(Outcome::Ok(())))
        .unwrap();
    contract.advance(seconds(30)).unwrap();
    let twice = [
        ContractEvent::Pause,
        ContractEvent::Resume,
        ContractEvent::Pause,
        ContractEvent::Resume,
    ];
    let resumed = after(contract, &twice);
    assert!(resumed.effects().is_empty());
    assert_eq!(
        resumed.timers().collect::<Vec<_>>(),
        [("lapse", seconds(90))]
    );
}

#[test]
fn a_parent_catches_a_failure_and_history_then_tries_the_effect_again() {
    let mut contract = second_reading();
    contract
        .settle(ContractOutcome::Notify(Err("no route".to_owned()).into()))
        .unwrap();
    assert_eq!(contract.context(), &["left Review", "`notify`: no route"]);
    assert_eq!(
        after(contract, &[ContractEvent::Resume]).effects(),
        ["notify"]
    );
}

#[test]
fn a_branch_leaves_only_what_its_own_target_requires() {
    assert!(second_reading().context().is_empty());
    let first = ContractMachine::new(Vec::new(), Drafted).submit();
    let ContractFirstRead::Dropped(dropped) = first.read(0) else {
        panic!("not dropped")
    };
    assert_eq!(dropped.context(), &["left Review"]);
    assert_eq!(dropped.snapshot().timers().count(), 0);
    assert_eq!(dropped.snapshot().progress(), Progress::Failed);
}

#[test]
fn a_fork_fills_each_region_one_event_reaches_both_and_a_join_takes_their_data() {
    let events = [
        ContractEvent::Clear,
        ContractEvent::Haggle { by: 5 },
        ContractEvent::Sell,
    ];
    let signing = after(second_reading(), &events)
        .at::<desk::Signing>()
        .unwrap();
    let ContractBuyerView::BuyerAsked(buyer) = signing.region::<Buyer>() else {
        panic!("agreed")
    };
    let ContractBuyerAskedBuy::Signed(signed) = buyer.buy() else {
        panic!("not signed")
    };
    assert_eq!(signed.state().terms, "95 for 95");
}

#[test]
fn a_region_that_is_not_named_gets_its_defaults() {
    let signing = ContractMachine::new(Vec::new(), Drafted).submit().offer(7);
    let regions = Desk::Signing(Buyer::Asked { offer: 7 }, Seller::Asked { price: 0 });
    assert_eq!(signing.snapshot().state(), &Contract::Review(regions));
    let _: ContractMachine<Paused> = signing.pause();
}

#[test]
fn in_memory_a_deferred_event_is_handed_back_as_such() {
    let mut drafted = Snapshot::<Contract>::start(Vec::new(), Drafted).unwrap();
    assert_eq!(
        drafted.step(ContractEvent::Resume).unwrap_err().reason(),
        &Reason::Deferred
    );
    assert_eq!(
        drafted.step(ContractEvent::Pause).unwrap_err().reason(),
        &Reason::NotAccepted
    );
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Mailing {
    #[state(initial, nested)]
    Active(Batch),
    Halted,
    Starting,
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Batch {
    #[state(initial)]
    Sending,
}

#[workflow]
impl Mailing {
    fn addresses() -> Vec<u8> {
        vec![1, 2]
    }
    #[effect(each = addresses)]
    async fn send(_: &batch::Sending, _address: u8) -> Result<(), String> {
        Ok(())
    }
    #[on(send.ok)]
    fn sent(_: &mut batch::Sending) {}
    #[on(send.err)]
    fn halt(_: batch::Sending) -> mailing::Halted {
        mailing::Halted
    }
    #[on]
    fn go_on(_: mailing::Halted) -> mailing::Starting {
        mailing::Starting
    }
    #[auto]
    fn go_back(_: mailing::Starting) -> History<mailing::Active> {
        History::new()
    }
}

fn halted_mailing() -> Snapshot<Mailing> {
    let mut mailing = Snapshot::start((), batch::Sending).unwrap();
    let failed = Outcome::Err(staterail::Failure::TimedOut);
    mailing.settle(MailingOutcome::Send(failed)).unwrap();
    mailing
}

#[test]
fn history_does_not_repeat_a_fan_out_that_failed_since_some_items_may_have_acted() {
    let mut mailing = halted_mailing();
    mailing.step(MailingEvent::GoOn).unwrap();
    assert!(mailing.is::<batch::Sending>());
    assert!(mailing.effects().is_empty());
}

#[test]
fn a_snapshot_in_a_state_where_no_run_rests_is_refused() {
    let json = serde_json::to_string(&halted_mailing()).unwrap();
    let error = serde_json::from_str::<Snapshot<Mailing>>(&json.replace("Halted", "Starting"));
    let error = error.unwrap_err().to_string();
    assert!(error.contains("cannot rest in `Starting`"), "{error}");
}
