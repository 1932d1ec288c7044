//! The `loops` check is sound under the rule by which counters reset.
//!
//! Random statecharts are explored exhaustively by a small interpreter, in which any enabled edge
//! may fire. An accepted chart must have no reachable cycle of unattended steps, other than
//! through a timer of a second or more.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Write;

use fastrand::Rng;
use proc_macro2::TokenStream;
use quote::quote;

use super::{analyze, describe_enum};
use crate::model::{
    Analysis, Chart, Counter, Edge, EdgeId, Entry, ROOT, StateId, TargetRef, Trigger,
    compute_counters,
};
use crate::parse::Check;

const SEED_COUNT: u64 = 1_500;

/// The states of a flat, nested or parallel chart, and the names of its sources and its targets.
fn generate_states(random: &mut Rng) -> (TokenStream, Vec<&'static str>, Vec<&'static str>) {
    let shape = random.u8(..3);
    if shape == 0 {
        let inner = describe_enum(
            quote!(
                enum Inner {
                    #[state(initial)]
                    A,
                    B,
                }
            ),
            &[],
        );
        let outer = describe_enum(
            quote!(
                enum Outer {
                    #[state(initial)]
                    C,
                    #[state(nested)]
                    M(Inner),
                }
            ),
            &[inner],
        );
        let states = quote!(
            enum Chart {
                #[state(initial, nested)]
                N(Outer),
                D,
            }
        );
        let sources = vec!["A", "B", "C", "D", "M", "N"];
        let targets = [&sources[..], &["DeepHistory<M>", "History<N>"]].concat();
        return (describe_enum(states, &[outer]), sources, targets);
    }
    if shape == 1 {
        let states = quote!(
            enum Chart {
                #[state(initial)]
                A,
                B,
                C,
                D,
            }
        );
        return (
            describe_enum(states, &[]),
            vec!["A", "B", "C", "D"],
            vec!["A", "B", "C", "D"],
        );
    }
    let regions = [
        quote!(
            enum Left {
                #[state(initial)]
                A,
                B,
            }
        ),
        quote!(
            enum Right {
                #[state(initial)]
                C,
                D,
            }
        ),
    ];
    let states = quote!(
        enum Chart {
            #[state(initial, parallel)]
            P(Left, Right),
            E,
        }
    );
    let sources = vec!["A", "B", "C", "D", "E", "P"];
    let targets = [&sources[..], &["DeepHistory<P>"]].concat();
    (
        describe_enum(states, &regions.map(|item| describe_enum(item, &[]))),
        sources,
        targets,
    )
}

/// Edges of every kind. Each has a guard, so that none hides another.
fn generate_actions(random: &mut Rng, sources: &[&str], targets: &[&str]) -> String {
    let mut actions = String::from("#[guard] fn maybe() -> bool {}\n");
    for index in 0..random.usize(4..11) {
        let source = random.choice(sources).unwrap();
        let target = match [(); 2].map(|()| random.choice(targets).unwrap()) {
            [first, second] if first != second && random.u8(..5) == 0 => {
                format!("Either<{first}, {second}>")
            }
            [first, _] => (*first).to_owned(),
        };
        let bound = *random
            .choice(&["", "", "", "max = 1", "max = 1", "max = 1", "allow(loops)"])
            .unwrap();
        let trigger = match random.u8(..7) {
            0 => format!("on(event{index},"),
            1 => "auto(".to_owned(),
            2 => format!("after(\"{}ms\",", index + 1),
            3 => format!("after(\"{}s\",", index + 1),
            kind => {
                writeln!(
                    actions,
                    "#[effect] async fn effect{index}(_: &{source}) {{}}"
                )
                .unwrap();
                format!("on(effect{index}.{},", if kind == 4 { "ok" } else { "err" })
            }
        };
        writeln!(
            actions,
            "#[{trigger} guard = maybe, {bound})] fn edge{index}(_: {source}) -> {target} {{}}"
        )
        .unwrap();
    }
    actions
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Configuration {
    active: BTreeSet<StateId>,
    history: BTreeMap<StateId, Vec<StateId>>,
    /// The edges whose `max = 1` is used up.
    exhausted: BTreeSet<EdgeId>,
}

struct Interpreter<'a> {
    analysis: &'a Analysis<'a>,
    counters: Vec<Counter>,
}

impl Interpreter<'_> {
    fn take_edge(
        &self,
        before: &Configuration,
        id: EdgeId,
        target_refs: &[TargetRef],
    ) -> Configuration {
        let (chart, mut after) = (self.analysis.chart, before.clone());
        let edge = &chart.edges[id];
        let history_candidates = |history: &BTreeMap<_, Vec<_>>, state| match history.get(&state) {
            Some(leaves) => (leaves.clone(), false),
            None => (Vec::new(), true),
        };
        let domain = chart.find_domain(edge, target_refs);
        for state in chart.list_history_states() {
            if before.active.contains(&state) && chart.strictly_contains(domain, state) {
                let leaves = chart
                    .leaves(state)
                    .filter(|leaf| before.active.contains(leaf));
                after.history.insert(state, leaves.collect());
            }
        }
        after
            .active
            .retain(|&state| !chart.strictly_contains(domain, state));
        (after.active).extend(self.analysis.enters(edge, target_refs, |state| {
            history_candidates(&after.history, state)
        }));
        after
            .exhausted
            .retain(|&counted| !self.is_reset(counted, id, target_refs));
        after.exhausted.extend(edge.decl.max.as_ref().map(|_| id));
        after
    }

    /// The rule of the machine's `reset_counts`.
    fn is_reset(&self, counted: EdgeId, id: EdgeId, target_refs: &[TargetRef]) -> bool {
        let edges = &self.analysis.chart.edges;
        match self.counters.iter().find(|counter| counter.edge == counted) {
            Some(counter) => {
                target_refs
                    .iter()
                    .all(|target_ref| target_ref.entry == Entry::Default)
                    && counter.reset_by.contains(&id)
            }
            None => edges[id].decl.max.is_none() && edges[id].sources == edges[counted].sources,
        }
    }

    /// For each reachable configuration, the indexes of those that one unattended step leads to.
    fn explore(&self) -> Vec<Vec<usize>> {
        let chart = self.analysis.chart;
        let start = Configuration {
            active: chart
                .compute_entry_set(ROOT, &[chart.start()])
                .into_iter()
                .collect(),
            ..Configuration::default()
        };
        let mut indexes = HashMap::from([(start.clone(), 0)]);
        let (mut configurations, mut successors) = (vec![start], Vec::new());
        while let Some(before) = configurations.get(successors.len()).cloned() {
            let mut unattended = Vec::new();
            for (id, edge) in chart.edges.iter().enumerate() {
                if !before.active.contains(&edge.sources[0]) || before.exhausted.contains(&id) {
                    continue;
                }
                for target_refs in &edge.branches {
                    let index = *indexes
                        .entry(self.take_edge(&before, id, target_refs))
                        .or_insert_with_key(|after| {
                            configurations.push(after.clone());
                            configurations.len() - 1
                        });
                    unattended.extend(is_unattended(chart, edge).then_some(index));
                }
            }
            successors.push(unattended);
        }
        successors
    }
}

fn is_unattended(chart: &Chart, edge: &Edge) -> bool {
    let is_slow = matches!(edge.trigger, Trigger::Timer(timer) if !chart.timers[timer].delay.text().ends_with("ms"));
    !is_slow
        && !matches!(edge.trigger, Trigger::Event(_))
        && !edge.decl.allowed_checks.allow(Check::Loops)
}

/// Kahn's algorithm.
fn has_cycle(successors: &[Vec<usize>]) -> bool {
    let mut in_degrees = vec![0; successors.len()];
    successors
        .iter()
        .flatten()
        .for_each(|&next| in_degrees[next] += 1);
    let mut ready: Vec<_> = (0..successors.len())
        .filter(|&node| in_degrees[node] == 0)
        .collect();
    while let Some(node) = ready.pop() {
        for &next in &successors[node] {
            in_degrees[next] -= 1;
            ready.extend((in_degrees[next] == 0).then_some(next));
        }
    }
    in_degrees.iter().any(|&in_degree| in_degree > 0)
}

#[test]
fn accepted_charts_cannot_run_unattended_without_limit() {
    let seed_count =
        std::env::var("STATERAIL_FUZZ_ROUNDS").map_or(SEED_COUNT, |count| count.parse().unwrap());
    let (mut accepted_count, mut nested_count) = (0, 0);
    for seed in 0..seed_count {
        let random = &mut Rng::with_seed(seed);
        let (states, sources, targets) = generate_states(random);
        let actions = generate_actions(random, &sources, &targets);
        let block = format!("impl Chart {{ {actions} }}").parse().unwrap();
        analyze(
            &states,
            &quote!(allow(shape, choice)),
            &block,
            |analysis, messages| {
                assert!(!analysis.chart.incomplete, "{messages:?}");
                if messages
                    .iter()
                    .any(|message| message.contains("closes a cycle"))
                {
                    return;
                }
                let counters = compute_counters(analysis);
                let is_reset_unattended = |counter: &Counter| {
                    counter
                        .reset_by
                        .iter()
                        .any(|&edge| is_unattended(analysis.chart, &analysis.chart.edges[edge]))
                };
                accepted_count += 1;
                nested_count +=
                    u64::from(counters.len() > 1 && counters.iter().any(is_reset_unattended));
                let successors = Interpreter { analysis, counters }.explore();
                assert!(!has_cycle(&successors), "seed {seed}:\n{actions}");
            },
        );
    }
    assert!(
        accepted_count > seed_count / 5 && nested_count > seed_count / 20,
        "too few charts test the rule: {accepted_count} accepted, {nested_count} with resets"
    );
}

#[test]
fn cycle_through_history_is_found_beside_a_branch_that_enters_the_state_again() {
    let steps = describe_enum(
        quote!(
            enum Step {
                #[state(initial)]
                Idle,
                Polling,
            }
        ),
        &[],
    );
    let states = quote!(
        enum Job {
            #[state(initial, nested)]
            Running(Step),
            Cooling,
        }
    );
    let block = quote!(impl Job {
        #[on] fn poll(_: Idle) -> Polling {}
        #[after("10ms")] fn pause(_: Polling) -> Either<Running, Cooling> {}
        #[after("10ms")] fn resume(_: Cooling) -> History<Running> {}
    });
    let messages = analyze(
        &describe_enum(states, &[steps]),
        &quote!(),
        &block,
        |_, messages| messages,
    );
    assert!(
        matches!(&messages[..], [message] if message.contains("closes a cycle")),
        "{messages:?}"
    );
}

/// The edges that the `loops` check reports in a job with `actions`.
fn list_reported_edges(actions: &TokenStream) -> Vec<String> {
    let states = quote!(
        enum Job {
            #[state(initial)]
            Idle,
            Working,
            Retrying,
        }
    );
    let block = quote!(impl Job {
        #[effect] async fn work(_: &Working) {}
        fn get_deadline() -> Timestamp {}
        #actions
    });
    let (states, options) = (describe_enum(states, &[]), quote!(allow(shape, choice)));
    let messages = analyze(&states, &options, &block, |_, messages| messages);
    let get_edge_name = |message: &String| {
        assert!(message.contains("closes a cycle"), "{message}");
        message.split('`').nth(1).unwrap().to_owned()
    };
    messages.iter().map(get_edge_name).collect()
}

#[test]
fn recurring_timer_bounds_only_the_cycles_through_it() {
    let repeat = quote!(
        #[on(work.ok)]
        fn finish(_: Working) -> Idle {}
    );
    let daily = quote!(#[after("1d")] fn begin(_: Idle) -> Working {} #repeat);
    let cases = [
        (
            quote!(#daily #[on(work.err)] fn skip(_: Working) -> Idle {}),
            None,
        ),
        (
            quote!(#[after(get_deadline)] fn begin(_: Idle) -> Working {} #repeat),
            None,
        ),
        (
            quote! {
                #[effect(after = "1m")] async fn poll(_: &Idle) {}
                #[on(poll.ok)] fn again(_: Idle) -> Idle {}
                #[on(poll.err)] fn ignore(_: Idle) -> Idle {}
            },
            None,
        ),
        (
            quote!(#[after("999ms")] fn begin(_: Idle) -> Working {} #repeat),
            Some("finish"),
        ),
        (
            quote!(#daily #[on(work.err)] fn spin(_: Working) -> Working {}),
            Some("spin"),
        ),
        (
            quote!(#daily #[auto] fn spin(_: &mut Retrying) {}),
            Some("spin"),
        ),
        (
            quote! {
                #daily
                #[on(work.err)] fn fail(_: Working) -> Retrying {}
                #[after("1d")] fn retry(_: Retrying) -> Working {}
            },
            Some("retry"),
        ),
    ];
    for (actions, expected) in cases {
        assert_eq!(
            list_reported_edges(&actions),
            Vec::from_iter(expected),
            "{actions}"
        );
    }
}
