//! Filters, orders, pages and bad input.

use std::cmp::Reverse;
use std::time::Duration;

use serde_json::{Value, json};
use staterail::engine::{Cursor, Fork, Migrate, Query, Retention, Sort, Status};
use staterail::store::copy;
use staterail::testing::{Kit, block_on};
use staterail::{Engine, ErrorKind, Timestamp};
use staterail_tests::on_both_stores;
use staterail_tests::store::{self as fresh, Paused};

use crate::finding::helpers::*;
use crate::finding::workflows::indexed::Order;
use crate::finding::workflows::{Purchase, plain, revised, second};

on_both_stores![
    paused:
    random_queries_agree_with_a_model,
    index_follows_context_and_state,
    time_and_float_indexes_keep_their_order,
    long_texts_are_distinguished,
    cursor_survives_changes_between_pages,
    bad_query_is_refused_with_its_value,
    index_follows_fork_migration_and_prune,
];

struct ModelRun {
    id: String,
    customer_id: u64,
    cents: i64,
    state: &'static str,
    created: Timestamp,
    entered: Timestamp,
}

/// Starts 70 runs, which is several batches, and moves some of them.
async fn populate(engine: &Engine, rng: &mut fastrand::Rng) -> Vec<ModelRun> {
    let mut runs = Vec::new();
    for index in 0..70 {
        let id = format!("{}-{index}", ["eu", "us"][rng.usize(..2)]);
        let (customer_id, cents) = (rng.u64(..3), rng.i64(-9..9));
        let purchase = build_purchase(customer_id, cents);
        start_order(engine, &id, purchase).await.unwrap();
        runs.push(ModelRun {
            id,
            customer_id,
            cents,
            state: "Open",
            created: engine.now(),
            entered: engine.now(),
        });
        let run = &mut runs[rng.usize(..=index)];
        let (event, fields, state) = match run.state {
            "Open" => ("submit", json!({"reviewer": "ada"}), "Review"),
            "Review" => ("ship", Value::Null, "Shipped"),
            _ => continue,
        };
        send_event(engine, &run.id, event, fields).await.unwrap();
        (run.state, run.entered) = (state, engine.now());
    }
    runs
}

/// Returns a query, and the IDs that it must find.
fn generate_query(
    runs: &[ModelRun],
    has_indexes: bool,
    rng: &mut fastrand::Rng,
) -> (Query, Vec<String>) {
    let (mut query, mut matches) = (Query::new().limit(rng.u32(3..25)), Vec::from_iter(runs));
    let [first, second] = [(); 2].map(|()| runs[rng.usize(..runs.len())].created);
    let times = first.min(second)..first.max(second);
    let (customer_id, cents) = (rng.u64(..3), rng.i64(-9..9));
    let state = ["Open", "Review", "Shipped"][rng.usize(..3)];
    for _ in 0..rng.u32(..4) {
        let (narrowed, is_match): (_, &dyn Fn(&ModelRun) -> bool) =
            match rng.u32(..if has_indexes { 8 } else { 5 }) {
                0 => (query.state(state), &|run| run.state == state),
                1 => (query.status(Status::Waiting), &|run| run.state != "Shipped"),
                2 => (query.id_prefix("eu-"), &|run| run.id.starts_with("eu-")),
                3 => (query.created(times.clone()), &|run| {
                    times.contains(&run.created)
                }),
                4 => (query.entered(times.clone()), &|run| {
                    times.contains(&run.entered)
                }),
                5 => (query.equal(Order::CUSTOMER_ID, customer_id), &|run| {
                    run.customer_id == customer_id
                }),
                6 => (query.range(Order::CENTS, cents..), &|run| {
                    run.cents >= cents
                }),
                _ => (query.range(Order::CENTS, ..=cents + 5), &|run| {
                    run.cents <= cents + 5
                }),
            };
        query = narrowed;
        matches.retain(|run| is_match(run));
    }
    let sorts = [
        Sort::Newest,
        Sort::Oldest,
        Sort::LongestInState,
        Sort::Id,
        Sort::ascending(Order::CENTS),
        Sort::descending(Order::CUSTOMER_ID),
    ];
    let sort = sorts[rng.usize(..if has_indexes { 6 } else { 4 })].clone();
    match sort {
        Sort::Newest => matches.reverse(),
        Sort::LongestInState => matches.sort_by_key(|run| run.entered),
        Sort::Id => matches.sort_by_key(|run| &run.id),
        Sort::Ascending(_) => matches.sort_by_key(|run| run.cents),
        Sort::Descending(_) => matches.sort_by_key(|run| Reverse((run.customer_id, run.created))),
        _ => {}
    }
    let ids = matches.iter().map(|run| run.id.clone());
    (query.sort(sort), ids.collect())
}

async fn random_queries_agree_with_a_model(store: Paused) -> TestResult {
    let rng = &mut fastrand::Rng::with_seed(1);
    let old = open_client::<plain::Order>(store.connect()).await;
    let new = open_client::<Order>(store.connect()).await;
    let mut runs = populate(&old, rng).await;
    for phase in ["no index", "before the backfill", "after it", "old writes"] {
        if phase == "after it" {
            new.backfill_indexes(|_, _| {}).await?;
        } else if phase == "old writes" {
            for run in runs.iter_mut().filter(|run| run.state == "Open").take(6) {
                send_event(&old, &run.id, "add", json!({"cents": 4})).await?;
                run.cents += 4;
            }
        }
        for _ in 0..if phase == "before the backfill" {
            6
        } else {
            30
        } {
            let (query, expected) = generate_query(&runs, phase != "no index", rng);
            let ids = find_ids(&new, query.clone()).await;
            assert_eq!(ids, expected, "{phase}: {query:?}");
        }
    }
    Ok(())
}

async fn index_follows_context_and_state(store: Paused) -> TestResult {
    let engine = open_client::<Order>(store.connect()).await;
    let load_run = async || engine.find(&Query::new()).await.unwrap().runs.remove(0);
    start_order(&engine, "a", build_purchase(u64::MAX, -5)).await?;
    let created = engine.now();

    tokio::time::sleep(Duration::from_secs(1)).await;
    send_event(&engine, "a", "add", json!({"cents": 7})).await?;
    let run = load_run().await;
    let expected = json!({"customer_id": u64::MAX, "cents": 2, "is_open": true});
    assert_eq!((json!(run.indexes), run.entered), (expected, created));
    assert!(
        find_ids(&engine, Query::new().equal(Order::CENTS, -5))
            .await
            .is_empty()
    );

    let by_reviewer = Query::new().equal(Order::REVIEWER, "ada");
    send_event(&engine, "a", "submit", json!({"reviewer": "ada"})).await?;
    assert_eq!(load_run().await.entered, engine.now());
    assert_eq!(find_ids(&engine, by_reviewer.clone()).await, ["a"]);
    let by_range = Query::new().range(Order::REVIEWER, "a".."b");
    assert_eq!(find_ids(&engine, by_range).await, ["a"]);

    // An engine without the workflow's types reads the names and types from the store.
    let untyped = Engine::builder(store.connect()).open().await?;
    let by_text = Query::new()
        .condition("is_open=false")?
        .condition("cents >= 2")?;
    assert_eq!(find_ids(&untyped, by_text.clone()).await, ["a"]);

    send_event(&engine, "a", "ship", Value::Null).await?;
    assert!(find_ids(&engine, by_reviewer).await.is_empty());
    assert_eq!(find_ids(&untyped, by_text).await, ["a"]);
    Ok(())
}

async fn time_and_float_indexes_keep_their_order(store: Paused) -> TestResult {
    let engine = open_client::<revised::Order>(store.connect()).await;
    for (id, cents) in [("b", -50), ("d", 250), ("a", -300), ("c", 0)] {
        start_order(&engine, id, build_purchase(1, cents)).await?;
    }
    let by_float = Query::new().range(revised::Order::DOLLARS, -0.5..=2.5);
    assert_eq!(find_ids(&engine, by_float).await, ["b", "c", "d"]);
    let by_time = Query::new().range(revised::Order::DUE, ..Timestamp::EPOCH);
    assert_eq!(find_ids(&engine, by_time).await, ["a", "b"]);
    let by_text = Query::new().condition("due>0")?;
    assert_eq!(find_ids(&engine, by_text).await, ["d"]);
    let error = expect_query_error(
        &engine,
        Query::new().equal(revised::Order::DOLLARS, f64::NAN),
    );
    assert!(error.await.contains("NaN"));
    Ok(())
}

async fn long_texts_are_distinguished(store: Paused) -> TestResult {
    let engine = open_client::<Order>(store.connect()).await;
    let format_region = |id: &str| format!("x{}\0{id}", "é".repeat(5000));
    for id in ["a", "b"] {
        let region = format_region(id);
        start_order(
            &engine,
            id,
            Purchase {
                region,
                ..Purchase::default()
            },
        )
        .await?;
    }
    let query = Query::new().equal(Order::REGION, format_region("b"));
    assert_eq!(find_ids(&engine, query).await, ["b"]);
    let query = Query::new().range(Order::REGION, format_region("b")..);
    assert!(
        expect_query_error(&engine, query)
            .await
            .contains("10003 bytes")
    );
    Ok(())
}

async fn cursor_survives_changes_between_pages(store: Paused) -> TestResult {
    let engine = open_client::<Order>(store.connect()).await;
    for id in ["a", "b", "c", "d"] {
        start_order(&engine, id, Purchase::default()).await?;
    }
    for id in ["d", "b", "a", "c"] {
        tokio::time::sleep(Duration::from_hours(1)).await;
        send_event(&engine, id, "submit", json!({"reviewer": "ada"})).await?;
    }
    let query = Query::new()
        .state("Review")
        .sort(Sort::LongestInState)
        .limit(2);
    let page = engine.find(&query).await?;
    assert_eq!(
        Vec::from_iter(page.runs.iter().map(|run| &*run.id)),
        ["d", "b"]
    );

    send_event(&engine, "b", "ship", Value::Null).await?;
    engine.delete("b").await?;
    let cursor: Cursor = page.next.unwrap().to_string().parse()?;
    assert_eq!(
        find_ids(&engine, query.after(cursor.clone())).await,
        ["a", "c"]
    );
    let error = expect_query_error(&engine, Query::new().after(cursor)).await;
    assert_eq!(
        error,
        "the cursor is for the order `longest-in-state`, not `newest`"
    );
    Ok(())
}

async fn bad_query_is_refused_with_its_value(store: Paused) -> TestResult {
    use ErrorKind::{InvalidInput, NotFound};
    let engine = open_client::<Order>(store.connect()).await;
    let parse = |text| Query::new().condition(text).unwrap();
    for (query, kind, expected) in [
        (
            parse("customer=7"),
            NotFound,
            r#"no index "customer"; expected one of `cents`"#,
        ),
        (
            parse("customer_id=ada"),
            InvalidInput,
            r#""ada" does not fit the index `customer_id`"#,
        ),
        (parse("cents<1.5"), InvalidInput, "whose type is integer"),
        (
            Query::new().sort("asc:size".parse()?),
            NotFound,
            r#"no index "size""#,
        ),
        (
            Query::new().workflow("batch").equal(Order::CENTS, 1),
            InvalidInput,
            "`batch`",
        ),
        (Query::new().state("Reveiw"), NotFound, "Reveiw"),
        (Query::new().limit(0), InvalidInput, "got 0"),
        (
            Query::new().id_prefix("a\0"),
            InvalidInput,
            "control character",
        ),
    ] {
        let error = engine.find(&query).await.unwrap_err();
        assert!(
            error.kind() == kind && error.to_string().contains(expected),
            "{error}"
        );
    }
    for text in ["cents", "=7", "cents!=7"] {
        assert!(
            Query::new()
                .condition(text)
                .unwrap_err()
                .to_string()
                .contains(text)
        );
    }
    assert!("AAAA".parse::<Cursor>().is_err());
    Ok(())
}

async fn index_follows_fork_migration_and_prune(store: Paused) -> TestResult {
    let engine = open_client::<Order>(store.connect()).await;
    start_order(&engine, "a", build_purchase(7, 1)).await?;
    finish_order(&engine, "a", "ship").await?;
    engine.fork("a", 0, "b", &Fork::default()).await?;
    let by_customer = |id| Query::new().equal(Order::CUSTOMER_ID, id).sort(Sort::Id);
    assert_eq!(find_ids(&engine, by_customer(7)).await, ["a", "b"]);

    let builder = configure::<second::Order>(store.connect()).client();
    let engine = builder.migration::<Order, second::Order>().open().await?;
    let report = engine.migrate(&Migrate::default(), |_, _| {}).await?;
    assert_eq!(report.runs(), 1);
    assert_eq!(find_ids(&engine, by_customer(7)).await, ["a"]);
    assert_eq!(find_ids(&engine, by_customer(1007)).await, ["b"]);
    assert_eq!(find_ids(&engine, Query::new().graph(2)).await, ["b"]);

    // The second version has no `cents`, so its runs may match or not.
    let by_cents = Query::new().equal(Order::CENTS, 1);
    let error = expect_query_error(&engine, by_cents.clone()).await;
    assert!(
        error.contains("(graph 2, schema 1) is incomplete"),
        "{error}"
    );
    assert_eq!(find_ids(&engine, by_cents.clone().graph(1)).await, ["a"]);
    let page = engine.find(&by_cents.allow_partial()).await?;
    assert_eq!((page.runs.len(), page.skipped_count), (1, 1));

    let retention = Retention {
        finished: Some(Duration::ZERO),
        ..Retention::default()
    };
    engine.prune(&retention, |_, _| {}).await?;
    assert!(find_ids(&engine, by_customer(7)).await.is_empty());
    Ok(())
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn copy_keeps_entries_and_deletion_removes_them() -> TestResult {
    let (source, target) = (fresh::sqlite(), fresh::postgres());
    let engine = open_client::<Order>(source.url()).await;
    for id in ["a", "b"] {
        start_order(&engine, id, build_purchase(7, 1)).await?;
    }
    finish_order(&engine, "a", "ship").await?;
    let query = Query::new()
        .condition("customer_id=7")?
        .sort(Sort::LongestInState);
    let expected = json!(engine.find(&query).await?);
    copy(source.url(), target.url(), |_| {}).await?;

    let engine = open_client::<Order>(target.url()).await;
    assert_eq!(json!(engine.find(&query).await?), expected);
    let sql = "SELECT count(DISTINCT run), (SELECT count(*) FROM state_times) FROM index_entries";
    assert_eq!(target.psql(sql), "2|2");
    engine.delete("a").await?;
    assert_eq!(target.psql(sql), "1|1");
    Ok(())
}

#[test]
fn kit_backfills_on_redeploy_and_finds_by_its_clock() -> TestResult {
    block_on(async {
        let mut kit = Kit::open(|engine| engine.register::<plain::Order>(())).await?;
        for id in ["a", "b"] {
            kit.start::<plain::Order>(id, build_purchase(7, 1), plain::Open)
                .await?;
            kit.advance(Duration::from_hours(24)).await;
        }
        kit.redeploy(|engine| engine.register::<Order>(())).await?;
        assert_eq!(kit.backfill_indexes(|_, _| {}).await?, Default::default());

        let overdue = Query::new().entered(..kit.now() - Duration::from_hours(36));
        assert_eq!(
            find_ids(&kit, overdue.equal(Order::CUSTOMER_ID, 7)).await,
            ["a"]
        );
        kit.terminate("a", "a test", "ada").await?;
        assert_eq!(kit.delete("a").await?, 1);
        Ok(())
    })
}
