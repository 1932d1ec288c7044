//! Which paths back to a gated state the `gates` check accepts.

use proc_macro2::TokenStream;
use quote::quote;

use super::{analyze, describe_enum};

/// The path of each error in a flat workflow that also has `actions`.
fn find_flat_paths(actions: &TokenStream) -> Vec<String> {
    let states = quote!(
        enum Mail {
            #[state(initial)]
            Review,
            #[state(only_via = approve)]
            Sending,
            Backoff,
            Fetching,
            #[state(done)]
            Sent,
        }
    );
    let actions = quote! {
        #[on] fn approve(_: Review, to: String) -> Sending {}
        #[effect] async fn send(_: &Sending) -> Result<u32, String> {}
        #[on(send.err)] fn back_off(_: Sending, failure: Failure<String>) -> Backoff {}
        #actions
    };
    find_paths(&describe_enum(states, &[]), &actions)
}

/// The same with the gated state in one of two regions, under a state with history.
fn find_parallel_paths(actions: &TokenStream) -> Vec<String> {
    let regions = [
        quote!(
            enum Outbox {
                #[state(initial)]
                Review,
                #[state(only_via = approve)]
                Sending,
                Backoff,
                Sent,
            }
        ),
        quote!(
            enum Chat {
                #[state(initial)]
                Listening,
                Heard,
            }
        ),
    ];
    let states = quote!(
        enum Mail {
            #[state(initial, parallel)]
            Open(Outbox, Chat),
            Paused,
            #[state(done)]
            Closed,
        }
    );
    let actions = quote! {
        #[on] fn approve(_: Review) -> Sending {}
        #[effect] async fn send(_: &Sending, to: &String) -> Result<u32, String> {}
        #[on(send.err)] fn back_off(_: Sending, failure: Failure<String>) -> Backoff {}
        #actions
    };
    find_paths(
        &describe_enum(states, &regions.map(|item| describe_enum(item, &[]))),
        &actions,
    )
}

fn find_nested_paths(actions: &TokenStream) -> Vec<String> {
    let steps = describe_enum(
        quote!(
            enum Step {
                #[state(initial)]
                Composing,
                Posting,
            }
        ),
        &[],
    );
    let states = quote!(
        enum Mail {
            #[state(initial)]
            Review,
            #[state(nested, only_via = approve)]
            Sending(Step),
            Backoff,
        }
    );
    let actions = quote! {
        #[on] fn approve(_: Review) -> Sending {}
        #[effect] async fn compose(_: &Composing) -> Result<String, String> {}
        #[on(compose.ok)] fn composed(_: Composing, text: String) -> Posting {}
        #[on(err)] fn back_off(_: Sending, error: EffectError) -> Backoff {}
        #actions
    };
    find_paths(&describe_enum(states, &[steps]), &actions)
}

fn find_paths(states: &TokenStream, actions: &TokenStream) -> Vec<String> {
    let options = quote!(context = String, allow(shape, choice, loops));
    let messages = analyze(
        states,
        &options,
        &quote!(impl Mail { #actions }),
        |_, messages| messages,
    );
    let extract_path = |message: String| {
        assert!(
            message.contains("can be entered again without `approve`"),
            "{message}"
        );
        let path = message.lines().find_map(|line| line.strip_prefix("path: "));
        path.unwrap()
            .replace("Open.Outbox.", "")
            .replace("Open.Chat.", "")
    };
    messages.into_iter().map(extract_path).collect()
}

#[track_caller]
fn assert_accepted(paths: &[String]) {
    assert!(paths.is_empty(), "{paths:?}");
}

#[test]
fn retry_without_new_data_is_accepted() {
    for actions in [
        quote!(
            #[after("5s")]
            fn retry(_: Backoff) -> Sending {}
        ),
        quote!(
            #[auto]
            fn retry(_: Backoff, ctx: &mut String) -> Sending {}
        ),
        quote!(
            #[on]
            fn retry(_: Backoff) -> Sending {}
        ),
        quote!(
            #[on(send.unknown)]
            fn retry(_: Sending, doubt: Doubt) -> Sending {}
        ),
        quote!(
            #[on(send.ok)]
            fn repeat(_: Sending) -> Sending {}
        ),
        quote! {
            #[effect] async fn decide(_: &Backoff) -> Choice<Mail> {}
            #[on(model)] fn retry(_: Backoff) -> Sending {}
        },
        quote! {
            #[auto] fn refresh(_: Backoff) -> Fetching {}
            #[effect] async fn log_in(_: &Fetching) -> String {}
            #[on(log_in.ok)] fn retry(_: Fetching) -> Sending {}
        },
        quote! {
            #[on] fn ping(_: &Backoff, text: String) {}
            #[on] fn retry(_: Backoff) -> Sending {}
        },
    ] {
        assert_accepted(&find_flat_paths(&actions));
    }
}

#[test]
fn new_data_that_passes_the_gate_or_never_returns_is_accepted() {
    assert_accepted(&find_flat_paths(&quote! {
        #[on] fn retry(_: Backoff) -> Sending {}
        #[on] fn redirect(_: Backoff, ctx: &mut String, to: String) -> Review {}
        #[on(approve)] fn approve_again(_: Backoff, to: String) -> Sending {}
        #[on] fn edit(_: &mut Review, ctx: &mut String, to: String) {}
        #[on(send.ok)] fn finish(_: Sending, ctx: &mut String, receipt: u32) -> Sent {}
    }));
}

#[test]
fn waived_edge_may_bring_new_data() {
    assert_accepted(&find_flat_paths(&quote! {
        #[on(allow(gates))] fn annotate(_: &mut Backoff, note: String) {}
        #[on] fn retry(_: Backoff) -> Sending {}
    }));
}

#[test]
fn payload_on_the_path_back_is_refused() {
    let retry = quote!(
        #[on]
        fn retry(_: Backoff) -> Sending {}
    );
    for (actions, expected) in [
        (
            quote! {
                #[effect] async fn decide(_: &Backoff) -> Choice<Mail> {}
                #[on(model)] fn resend(_: Backoff, to: String) -> Sending {}
            },
            "Sending --send.err--> Backoff --resend--> Sending",
        ),
        (
            quote! {
                #[on] fn redirect(_: Backoff, to: String) -> Either<Sent, Fetching> {}
                #[after("1s")] fn retry(_: Fetching) -> Sending {}
            },
            "Sending --send.err--> Backoff --redirect--> Fetching --after 1s--> Sending",
        ),
        (
            quote! {
                #[effect] async fn look_up(_: &Backoff) -> String {}
                #[on(look_up.ok)] fn retry(_: Backoff, to: String) -> Sending {}
            },
            "Sending --send.err--> Backoff --look_up.ok--> Sending",
        ),
        (
            quote! {
                #[effect] async fn look_up(_: &Backoff) -> Result<(), String> {}
                #[on(look_up.err)] fn retry(_: Backoff, failure: Failure<String>) -> Sending {}
            },
            "Sending --send.err--> Backoff --look_up.err--> Sending",
        ),
        (
            quote!(
                #[on(send.ok)]
                fn forward(_: Sending, next: u32) -> Sending {}
            ),
            "Sending --send.ok--> Sending",
        ),
        (
            quote!(#retry #[on] fn amend(_: &mut Backoff, to: String) {}),
            "Sending --send.err--> Backoff --amend--> Backoff --retry--> Sending",
        ),
        (
            quote!(#retry #[on] fn amend(_: &mut Sending, to: String) {}),
            "Sending --amend--> Sending --send.err--> Backoff --retry--> Sending",
        ),
    ] {
        assert_eq!(find_flat_paths(&actions), [expected]);
    }
}

#[test]
fn payload_of_another_region_is_refused_only_if_it_can_reach_the_gated_state() {
    let base = quote! {
        #[on] fn retry(_: Backoff) -> Sending {}
        #[on] fn say(_: Listening, text: String) -> Heard {}
        #[on] fn close(_: Sent, _: Heard) -> Closed {}
    };
    assert_accepted(&find_parallel_paths(&base));
    let through_context = "Listening --say--> Heard, then Backoff --retry--> Sending";
    for (actions, expected) in [
        (
            quote!(
                #[auto]
                fn store(_: Heard, to: &mut String) -> Listening {}
            ),
            through_context,
        ),
        (
            quote!(
                #[enter]
                fn store(_: &Heard, to: &mut String) {}
            ),
            through_context,
        ),
        (
            quote!(
                #[auto]
                fn join(_: Heard, _: Backoff) -> Sending {}
            ),
            "Listening --say--> Heard --auto--> Sending",
        ),
    ] {
        assert_eq!(find_parallel_paths(&quote!(#base #actions)), [expected]);
    }
}

#[test]
fn ancestor_that_writes_a_payload_to_the_context_is_refused_only_with_a_path_back() {
    let amend = quote!(
        #[on]
        fn amend(_: &mut Open, ctx: &mut String, to: String) {}
    );
    assert_accepted(&find_parallel_paths(&amend));
    let paths = find_parallel_paths(&quote!(#amend #[on] fn retry(_: Backoff) -> Sending {}));
    assert_eq!(paths, ["Open --amend--> Backoff --retry--> Sending"]);
}

#[test]
fn history_is_refused_only_if_a_payload_changes_what_it_restores_or_the_context() {
    let base = quote! {
        #[on] fn pause(_: Open, reason: String) -> Paused {}
        #[on] fn resume(_: Paused, by: String) -> DeepHistory<Open> {}
        #[on] fn edit(_: &mut Review, ctx: &mut String, to: String) {}
        #[on] fn revise(_: Backoff, ctx: &mut String, to: String) -> Review {}
    };
    assert_accepted(&find_parallel_paths(&base));
    for actions in [
        quote!(
            #[on]
            fn amend(_: &mut Paused, ctx: &mut String, to: String) {}
        ),
        quote!(
            #[exit]
            fn store(_: &Paused, ctx: &mut String) {}
        ),
        quote!(
            #[on]
            fn amend(_: &mut Sending, to: String) {}
        ),
    ] {
        let paths = find_parallel_paths(&quote!(#base #actions));
        assert!(
            matches!(&paths[..], [path] if path.ends_with("Paused --resume--> Sending")),
            "{paths:?}"
        );
    }
}

#[test]
fn nested_gated_state_may_pass_data_among_its_substates_and_be_retried() {
    assert_accepted(&find_nested_paths(&quote!(
        #[after("5s")]
        fn retry(_: Backoff) -> Sending {}
    )));
    let paths = find_nested_paths(&quote!(
        #[on]
        fn resend(_: Backoff, text: String) -> Posting {}
    ));
    assert_eq!(
        paths,
        ["Sending.Composing --err--> Backoff --resend--> Sending"]
    );
}
