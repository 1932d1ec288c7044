//! Damages a workflow at random, and runs every stage on it: none may panic, or fail to end.

use fastrand::Rng;
use proc_macro2::{Group, TokenStream, TokenTree};
use quote::quote;

use crate::errors::Errors;
use crate::tests::{compile, describe};

/// The enums, outermost first, then the workflow's options, then its impl block.
fn workflow() -> [TokenStream; 6] {
    [
        quote!(
            #[states(module = job, derive(Debug))]
            pub enum Job {
                #[state(initial, nested)]
                Running(Phase),
                #[state(defer(pass))]
                Paused,
                Undoing,
                #[state(done, only_via(pass, key))]
                Over,
                #[state(failed, allow(shape))]
                Broken(String),
            }
        ),
        quote!(
            enum Phase {
                #[state(initial, parallel)]
                Preparing(Writing, Legal),
                Thinking,
                Scoring {
                    text: String,
                },
            }
        ),
        quote!(
            enum Writing {
                #[state(initial)]
                Typing { keys: u32 },
                #[state(done)]
                Ready,
            }
        ),
        quote!(
            enum Legal {
                #[state(initial)]
                Checking,
                #[state(done)]
                Ready,
            }
        ),
        quote!(
            name = "job",
            graph = 2,
            context = u32,
            services = Services,
            derive(Debug)
        ),
        quote!(impl Job {
            #[enter] fn count(_: &Running, entries: &mut u32) {}
            #[on] fn key(typing: &mut Typing, _code: u8) {}
            #[guard] fn typed(state: &Typing, text: &str, meta: &Meta) -> bool {}
            #[on(guard = typed && !typed, max = 2)] fn finish(_: Typing, text: String) -> writing::Ready {}
            #[on] fn pass(_: Checking) -> legal::Ready {}
            #[on] fn again(_: legal::Ready) -> (Region<Legal>, Typing) {}
            #[auto] fn join(_: writing::Ready, _: legal::Ready) -> Either<Scoring, Thinking> {}
            #[on(done)] fn both(_: Preparing) -> History<Running> {}
            #[effect(harmless, retry(attempts = 2), timeout = "30s")]
            async fn think(_: &Thinking, io: Io<Services>) -> Result<Choice<Job>, String> {}
            #[on(model, max = 2)] fn ponder(_: Thinking) -> Thinking {}
            fn letters(state: &Scoring, ctx: &u32) -> Vec<char> {}
            #[effect(each = letters, undo = Undoing)] async fn score(_: &Scoring, letter: char) -> u32 {}
            #[on(score.ok, settles = score)] fn scored(_: Scoring, all: Vec<u32>) -> Over {}
            #[on(score.err)] fn unscored(_: Scoring) -> Undoing {}
            #[on(score.unknown)] fn worklist(_: Scoring) -> Undoing {}
            #[child] fn undo(_: &Undoing) -> Child<Job> {}
            #[on(undo.ok)] fn undone(_: Undoing) -> Broken {}
            #[on(undo.err)] fn stuck(_: Undoing) -> Broken {}
            #[on(err)] fn give_up(_: Running, error: EffectError) -> Broken {}
            #[after("1h")] fn pause(_: Running) -> Paused {}
            #[on] fn resume(_: Paused) -> DeepHistory<Running> {}
        }),
    ]
}

fn all_tokens(stream: TokenStream, found: &mut Vec<TokenTree>) {
    for token in stream {
        if let TokenTree::Group(group) = &token {
            all_tokens(group.stream(), found);
        }
        found.push(token);
    }
}

/// Drops, doubles or replaces a few tokens. A word for a word most often gets past the parser.
fn damage(stream: TokenStream, spare: &[TokenTree], random: &mut Rng) -> TokenStream {
    let is_ident = |token: &TokenTree| matches!(token, TokenTree::Ident(_));
    let is_type =
        |token: &TokenTree| is_ident(token) && token.to_string().starts_with(char::is_uppercase);
    let mut out = Vec::new();
    for token in stream {
        let like = |fits: &dyn Fn(&TokenTree) -> bool, random: &mut Rng| {
            random
                .choice(spare.iter().filter(|other| fits(other)).collect::<Vec<_>>())
                .cloned()
        };
        match (random.u32(..2_500), token) {
            (0, _) => {}
            (1, token) => out.extend([token.clone(), token]),
            (2, _) => out.extend(like(&|_| true, random)),
            (3..8, token) if is_ident(&token) => out.extend(like(&is_ident, random)),
            (8..60, token) if is_type(&token) => out.extend(like(&is_type, random)),
            (_, TokenTree::Group(group)) => {
                out.push(
                    Group::new(group.delimiter(), damage(group.stream(), spare, random)).into(),
                );
            }
            (_, token) => out.push(token),
        }
    }
    out.into_iter().collect()
}

fn expand([job, phase, writing, legal, options, block]: [TokenStream; 6]) -> Option<String> {
    let mut errors = Errors::default();
    let regions = [writing, legal].map(|item| describe(item, &quote!(), &mut errors));
    let phase = describe(
        phase,
        &regions.into_iter().collect::<Option<_>>()?,
        &mut errors,
    )?;
    let job = describe(job, &phase, &mut errors)?;
    Some(compile(&job, &options, block, errors)?.to_string())
}

#[test]
fn no_stage_panics_on_a_damaged_workflow() {
    let whole = expand(workflow()).unwrap();
    assert_eq!(whole.find("compile_error").map(|at| &whole[at..]), None);
    let mut spare = Vec::new();
    workflow()
        .into_iter()
        .for_each(|part| all_tokens(part, &mut spare));
    let rounds =
        std::env::var("STATERAIL_FUZZ_ROUNDS").map_or(300, |rounds| rounds.parse().unwrap());
    let (mut accepted, mut checked) = (0, 0);
    for seed in 0..rounds {
        let random = &mut Rng::with_seed(seed);
        let damaged = workflow().map(|part| damage(part, &spare, random));
        let source: Vec<_> = damaged.iter().map(ToString::to_string).collect();
        let code = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| expand(damaged)));
        let code = code.unwrap_or_else(|_| panic!("seed {seed}:\n{}", source.join("\n")));
        accepted += u32::from(
            code.as_ref()
                .is_some_and(|code| !code.contains("compile_error")),
        );
        checked += u32::from(code.is_some_and(|code| code.contains("\\npath: ")));
    }
    assert!(
        accepted > 0 && checked > 0,
        "the damage reaches every stage: {accepted}, {checked}"
    );
}
