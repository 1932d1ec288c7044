//! Subcharts in subcharts, in regions and in a function, with states that are not `Clone`.
#![deny(warnings)]

mod signatures {
    use std::collections::BTreeSet as Witnesses;
    use staterail::{States, subchart};

    #[derive(Debug)]
    pub struct Pen(pub u8);

    #[derive(States)]
    #[states(subchart)]
    pub enum Signature {
        #[state(initial)] Unsigned { reminder_count: u32 },
        #[state(done)] Signed { pen: Pen },
    }
    pub use signature::*;

    #[subchart(context = u32)]
    impl Signature {
        #[enter] fn count_request(_: &Unsigned, request_count: &mut u32) { *request_count += 1 }
        #[on] fn remind(state: &mut Unsigned, _note: &str) { state.reminder_count += 1 }
        #[guard] fn has_witness(witnesses: &Witnesses<u8>) -> bool { !witnesses.is_empty() }
        #[on(guard = has_witness)] fn sign(_: Unsigned, pen: Pen, _witnesses: Witnesses<u8>) -> Signed { Signed { pen } }
        #[cfg(any())] #[on] fn forge(_: Unsigned) -> Missing { Missing }
    }
}

mod reviews {
    use staterail::{DeepHistory, In, States, subchart};
    use super::signatures::{Signature, Signed, Unsigned};

    #[derive(Default)]
    pub struct Counts { pub first: u32, pub second: u32 }

    #[derive(States)]
    #[states(subchart)]
    pub enum Review {
        #[state(initial, nested, context = first)] First(Signature),
        #[state(nested, context = second)] Second(Signature),
        #[state(done)] Reviewed { pen: u8 },
    }
    pub use review::*;

    #[subchart(context = Counts)]
    impl Review {
        #[auto] fn forward(_: In<First, Signed>) -> In<Second, Unsigned> { In::new(Unsigned { reminder_count: 10 }) }
        #[auto] fn finish(state: In<Second, Signed>) -> Reviewed { Reviewed { pen: state.pen.0 } }
    }

    #[derive(States, Clone)]
    #[states(subchart)]
    pub enum Editor {
        #[state(initial, nested)] Active(Draft),
        Paused,
    }

    #[derive(States, Clone)]
    pub enum Draft {
        #[state(initial)] Outline,
        Text,
    }

    #[subchart]
    impl Editor {
        #[on] fn write(_: draft::Outline) -> draft::Text { draft::Text }
        #[on] fn pause(_: editor::Active) -> editor::Paused { editor::Paused }
        #[on] fn resume(_: editor::Paused) -> DeepHistory<editor::Active> { DeepHistory::new() }
    }
}

use reviews::{Counts, Review, Reviewed, Second};
use signatures::{Pen, Unsigned};
use staterail::{In, States, workflow};

#[derive(Default)]
struct Departments { legal: Counts, finance: Counts }

#[derive(States)]
enum Contract {
    #[state(initial, parallel)] Reviewing(LegalRegion, FinanceRegion),
    #[state(done)] Executed { pens: (u8, u8) },
}

#[derive(States)]
enum LegalRegion { #[state(initial, nested, context = legal)] Legal(Review) }

#[derive(States)]
enum FinanceRegion { #[state(initial, nested, context = finance, prefix = cfo)] Finance(Review) }

use {contract::*, finance_region::*, legal_region::*};

#[workflow(context = Departments)]
impl Contract {
    #[auto]
    fn execute(legal: In<Legal, Reviewed>, finance: In<Finance, Reviewed>) -> Executed {
        Executed { pens: (legal.pen, finance.pen) }
    }
}

fn run_subcharts_in_regions() {
    let mut contract = ContractMachine::new(Departments::default(), Reviewing).into_snapshot();
    contract.step(ContractEvent::LegalFirstSign { pen: Pen(1), witnesses: [].into() }).unwrap_err();
    contract.step(ContractEvent::LegalFirstSign { pen: Pen(1), witnesses: [7].into() }).unwrap();
    contract.step(ContractEvent::LegalSecondRemind { note: &String::from("soon") }).unwrap();
    assert_eq!(contract.states(), [
        "Reviewing.LegalRegion.Legal.Second.Unsigned",
        "Reviewing.FinanceRegion.Finance.First.Unsigned",
    ]);
    assert_eq!(*contract.get_ref::<In<Legal, In<Second, Unsigned>>>().unwrap().reminder_count, 11);
    assert!(!contract.is::<In<Finance, In<Second, Unsigned>>>());
    let Departments { legal, finance } = contract.context();
    assert_eq!((legal.first, legal.second, finance.first, finance.second), (1, 1, 1, 0));

    contract.step(ContractEvent::CfoFirstSign { pen: Pen(2), witnesses: [7].into() }).unwrap();
    contract.step(ContractEvent::CfoSecondSign { pen: Pen(3), witnesses: [7].into() }).unwrap();
    contract.step(ContractEvent::LegalSecondSign { pen: Pen(4), witnesses: [7].into() }).unwrap();
    assert!(matches!(contract.state(), Contract::Executed { pens: (4, 3) }));
}

fn run_history_in_each_instance() {
    #[derive(States, Clone)]
    enum Book {
        #[state(initial, nested)] Preface(reviews::Editor),
        #[state(nested)] Chapter(reviews::Editor),
    }

    #[workflow]
    impl Book {
        #[on] fn next(_: book::Preface) -> book::Chapter { book::Chapter }
        #[on] fn back(_: book::Chapter) -> book::Preface { book::Preface }
    }

    let mut book = BookMachine::new(In::new(reviews::draft::Outline)).preface_write().preface_pause().into_snapshot();
    book.step(BookEvent::PrefaceResume).unwrap();
    assert_eq!(book.states(), ["Preface.Active.Text"]);
    for event in [BookEvent::Next, BookEvent::ChapterPause, BookEvent::ChapterResume] {
        book.step(event).unwrap();
    }
    assert_eq!(book.states(), ["Chapter.Active.Outline"]);
}

/// The subchart and its parent are local to a function, and the parent comes first.
fn run_local_subchart() {
    #[derive(States)]
    enum Harness { #[state(initial, nested)] Testing(Switch) }

    #[workflow(allow(shape))]
    impl Harness {}

    #[derive(States)]
    #[states(subchart)]
    pub enum Switch { #[state(initial)] Off, #[state(done)] On }

    #[staterail::subchart]
    impl Switch {
        #[on] fn press(_: switch::Off) -> switch::On { switch::On }
    }

    let _: HarnessMachine<switch::On> = HarnessMachine::new(switch::Off).press();
}

/// An enum without an impl block can be nested twice too.
fn run_repeated_plain_enum() {
    #[derive(States)]
    enum Stroke { #[state(initial)] Up, Down }

    #[derive(States)]
    enum Swimmer { #[state(initial, nested)] Left(Stroke), #[state(nested)] Right(Stroke) }
    use {stroke::*, swimmer::*};

    #[workflow]
    impl Swimmer {
        #[on(pull)] fn lower_left(_: In<Left, Up>) -> In<Left, Down> { Down.into() }
        #[on(pull)] fn switch_to_right(_: In<Left, Down>) -> Right { Right }
        #[on(pull)] fn lower_right(_: In<Right, Up>) -> In<Right, Down> { Down.into() }
        #[on(pull)] fn switch_to_left(_: In<Right, Down>) -> Left { Left }
    }

    let _: SwimmerMachine<In<Right, Down>> = SwimmerMachine::new(In::new(Up)).pull().pull().pull();
}

fn main() {
    run_subcharts_in_regions();
    run_history_in_each_instance();
    run_local_subchart();
    run_repeated_plain_enum();
}
