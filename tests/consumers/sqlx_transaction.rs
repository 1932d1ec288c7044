// `scripts/consumers` appends this to the program of `docs/transactions.md`.

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    use sqlx::{AssertSqlSafe, Connection, PgConnection};

    let server_url = std::env::var("STATERAIL_TEST_POSTGRES")?;
    let schema = format!("consumer_{}", std::process::id());
    let builder = Engine::builder(format!("{server_url}?schema={schema}"));
    let engine = builder.register::<Order>(()).open().await?;
    let mut connection = PgConnection::connect(&server_url).await?;
    sqlx::query("CREATE TEMPORARY TABLE orders (id text, is_paid boolean)")
        .execute(&mut connection)
        .await?;

    let mut transaction = connection.begin().await?;
    place(&engine, &mut transaction, "rolled-back").await?;
    transaction.rollback().await?;

    let mut transaction = connection.begin().await?;
    place(&engine, &mut transaction, "committed").await?;
    transaction.commit().await?;
    let mut transaction = connection.begin().await?;
    pay(&engine, &mut transaction, "committed").await?;
    transaction.commit().await?;
    assert_eq!(engine.answer("committed", "payment").await?.states, ["Paid"]);

    let mut transaction = connection.begin().await?;
    place(&engine, &mut transaction, "failed").await?;
    pay(&engine, &mut transaction, "missing").await?;
    let error = transaction.commit().await.unwrap_err();
    assert!(error.to_string().contains("there is no run `missing`"));

    let runs = engine.list(&Default::default()).await?;
    assert_eq!(Vec::from_iter(runs.iter().map(|run| &*run.id)), ["committed"]);
    let query = sqlx::query_as("SELECT id, is_paid FROM orders");
    let orders: Vec<(String, bool)> = query.fetch_all(&mut connection).await?;
    assert_eq!(orders, [("committed".into(), true)]);

    engine.shutdown().await?;
    sqlx::query(AssertSqlSafe(format!("DROP SCHEMA {schema} CASCADE")))
        .execute(&mut connection)
        .await?;
    Ok(())
}
