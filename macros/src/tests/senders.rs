//! The option `by`.

use proc_macro2::TokenStream;
use quote::quote;

use super::{analyze, describe_enum};

fn list_errors(edges: &TokenStream) -> String {
    let states = quote!(
        enum Payout {
            #[state(initial)]
            Review,
            Appeal,
            #[state(done)]
            Paid,
        }
    );
    let options = quote!(allow(shape, choice));
    let block = quote!(impl Payout { #edges });
    analyze(
        &describe_enum(states, &[]),
        &options,
        &block,
        |_, errors| errors.concat(),
    )
}

#[test]
fn an_invalid_sender_is_reported() {
    for (edges, expected) in [
        (
            quote!(
                #[on(by = person)]
                fn pay(_: Review) -> Paid {}
            ),
            "`by` has no value `person`",
        ),
        (
            quote!(
                #[auto(by = human)]
                fn pay(_: Review) -> Paid {}
            ),
            "only an outside event has a sender",
        ),
        (
            quote! {
                #[on(by = human)] fn pay(_: Review) -> Paid {}
                #[on(pay, by = system)] fn pay_late(_: Appeal) -> Paid {}
            },
            "`pay` is marked both",
        ),
    ] {
        let errors = list_errors(&edges);
        assert!(errors.contains(expected), "{errors}");
    }
}
