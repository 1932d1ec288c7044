//! The names and the amount of code that nesting a subchart produces.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::{analyze, compile, describe_enum, size};
use crate::errors::Errors;
use crate::parse;

/// The tree that a subchart's descriptor passes to its parent.
fn describe_subchart(item: TokenStream, nested: &[TokenStream], block: TokenStream) -> TokenStream {
    let states = describe_enum(quote!(#[states(subchart)] #item), nested);
    let parse::Block {
        owner, signatures, ..
    } = parse::parse_block(block, true, &mut Errors::default());
    quote!({ true #states subchart [#owner] () { #signatures } })
}

fn describe_payment() -> TokenStream {
    describe_subchart(
        quote!(
            enum Payment {
                #[state(initial, defer(refund))]
                Charging,
                Charged,
                #[state(only_via = refund)]
                Refunding,
                #[state(done)]
                Settled,
            }
        ),
        &[],
        quote!(impl Payment {
            #[effect(undo = Refunding)] async fn charge(_: &Charging) {}
            #[on(charge.ok)] fn finish(_: Charging) -> Charged {}
            #[on(charge.err)] fn decline(_: Charging) -> Settled {}
            #[on(refund)] fn start_refund(_: Charged) -> Refunding {}
            #[auto(settles = charge)] fn settle(_: Refunding) -> Settled {}
        }),
    )
}

#[test]
fn only_a_colliding_function_is_renamed() {
    let order = quote!(
        enum Order {
            #[state(initial, nested)]
            Paying(Payment),
            #[state(done)]
            Over,
        }
    );
    let block = quote!(impl Order { #[on(done)] fn finish(_: Paying) -> Over {} });
    analyze(
        &describe_enum(order, &[describe_payment()]),
        &quote!(),
        &block,
        |analysis, errors| {
            assert_eq!(errors, [""; 0]);
            let names = Vec::from_iter(analysis.chart.edges.iter().map(|edge| edge.name()));
            assert_eq!(
                names,
                [
                    "finish",
                    "paying_finish",
                    "decline",
                    "start_refund",
                    "settle"
                ]
            );
        },
    );
}

#[test]
fn references_follow_the_prefix_of_their_instance() {
    let order = quote!(
        enum Order {
            #[state(initial, nested)]
            Deposit(Payment),
            #[state(nested, prefix = rest)]
            Balance(Payment),
            #[state(done)]
            Over,
        }
    );
    let block = quote!(impl Order {
        #[on(done)] fn bill(_: Deposit) -> Balance {}
        #[on(done)] fn close(_: Balance) -> Over {}
    });
    let states = describe_enum(order, &[describe_payment(), describe_payment()]);
    analyze(&states, &quote!(), &block, |analysis, errors| {
        let chart = analysis.chart;
        assert_eq!(errors, [""; 0]);
        for (index, (parent, prefix)) in [("Deposit", "deposit"), ("Balance", "rest")]
            .into_iter()
            .enumerate()
        {
            let effect = &chart.effects[index];
            let undo = effect.undo.unwrap();
            assert_eq!(effect.name(), format!("{prefix}_charge"));
            assert_eq!(chart.states[undo].path, format!("{parent}.Refunding"));
            assert_eq!(chart.edges[chart.states[undo].edges.start].settles, [index]);
            let gates = chart
                .find_gates(undo)
                .into_iter()
                .map(|edge| chart.edges[edge].name());
            assert_eq!(Vec::from_iter(gates), [format!("{prefix}_start_refund")]);
            let deferred = chart.states[effect.state].defers[0];
            assert_eq!(chart.events[deferred].name(), format!("{prefix}_refund"));
        }
    });
}

#[test]
fn checks_follow_paths_through_a_subchart() {
    let order = quote!(
        enum Order {
            #[state(initial, nested)]
            Paying(Payment),
            #[state(failed)]
            Lost,
        }
    );
    let block = quote!(impl Order {
        #[on] fn lose(_: Charged) -> Lost {}
        #[on(done)] fn repeat(_: Paying) -> Paying {}
    });
    analyze(
        &describe_enum(order, &[describe_payment()]),
        &quote!(),
        &block,
        |_, errors| {
            let [cycle, saga] = &errors[..] else {
                panic!("{errors:?}")
            };
            assert!(
                cycle.contains(
                    "Paying.Charging --charge.err--> Paying.Settled --done--> Paying.Charging"
                ),
                "{cycle}"
            );
            assert!(
                saga.contains("Paying.Charging --charge.ok--> Paying.Charged --lose--> Lost"),
                "{saga}"
            );
        },
    );
}

#[test]
fn done_edge_skips_a_final_state_that_an_auto_edge_takes() {
    let review = describe_subchart(
        quote!(
            enum Review {
                #[state(initial)]
                Open,
                #[state(done)]
                Accepted,
                #[state(failed)]
                Declined,
            }
        ),
        &[],
        quote!(impl Review {
            #[on] fn accept(_: Open) -> Accepted {}
            #[on] fn decline(_: Open) -> Declined {}
        }),
    );
    let item = quote!(
        enum Paper {
            #[state(initial, nested)]
            Reviewing(Review),
            Printing,
            #[state(done, only_via = decline)]
            Returned,
        }
    );
    let states = describe_enum(item, &[review]);
    let count_errors = |printing_edge: TokenStream| {
        let block = quote!(impl Paper {
            #[auto] fn print(_: Accepted) -> Printing {}
            #[on(done)] fn send_back(_: Reviewing) -> Returned {}
            #printing_edge fn review_again(_: Printing) -> Reviewing {}
        });
        analyze(&states, &quote!(), &block, |_, errors| errors.len())
    };
    assert_eq!(count_errors(quote!(#[on])), 0);
    // The queued `done` finds `Reviewing` active again, so it bypasses the gate.
    assert_eq!(count_errors(quote!(#[auto])), 1);
}

#[test]
fn code_grows_linearly_with_instances() {
    let [four, eight, sixteen] = [4, 8, 16].map(|count| {
        let parents = Vec::from_iter((0..count).map(|index| format_ident!("Installment{index}")));
        let actions = (0..count).map(|index| format_ident!("bill{index}"));
        let targets = parents.iter().skip(1).cloned().chain([format_ident!("Over")]);
        let item = quote!(enum Plan { #[state(initial)] #(#[state(nested)] #parents(Payment),)* #[state(done)] Over });
        let block = quote!(impl Plan { #(#[on(done)] fn #actions(_: #parents) -> #targets {})* });
        let states = describe_enum(item, &vec![describe_payment(); count]);
        let code = compile(&states, &quote!(name = "plan"), block, Errors::default()).unwrap();
        assert!(!code.to_string().contains("compile_error"), "{code}");
        size(code)
    });
    assert!(
        sixteen - eight <= (eight - four) * 21 / 10,
        "{four}, {eight}, {sixteen}"
    );
}
