//! Runs a year of the `billing` example on the test clock, and prints its results.

use std::process::ExitCode;

use clap::Parser;
use staterail_examples::billing::scenario::{TENANTS, find_subscriptions, run_year};
use staterail_examples::billing::{Account, Gateway, TENANT_CONCURRENCY, format_account_id};

/// Bills a year of monthly subscriptions for three tenants. It needs no input and writes no file.
#[derive(Parser)]
struct Args {}

#[tokio::main]
async fn main() -> ExitCode {
    Args::parse();
    staterail_examples::exit(run().await.map(|()| ExitCode::SUCCESS))
}

async fn run() -> anyhow::Result<()> {
    let gateway = Gateway::default();
    let kit = run_year(&gateway).await?;
    let closed_count = kit.show_schedule("month-end").await?.started_count;
    println!(
        "{closed_count} months closed, with a limit of {TENANT_CONCURRENCY} charges at once for each tenant\n"
    );

    println!("tenant     revenue   charged  declined  repeated  peak");
    for tenant in &TENANTS {
        let account = kit
            .snapshot::<Account>(&format_account_id(tenant.name))
            .await?;
        let stats = gateway.get_stats(tenant.name);
        println!(
            "{:<8}{:>10}{:>10}{:>10}{:>10}{:>6}",
            tenant.name,
            format_cents(account.context().monthly_cents.iter().sum()),
            format_cents(stats.charged_cents),
            stats.declined_count,
            stats.repeated_count,
            stats.peak_concurrency,
        );
    }

    println!("\ncustomer  tenant   months paid  state");
    for customer_id in [2, 3, 8] {
        for (state, contract) in find_subscriptions(&kit, customer_id).await? {
            println!(
                "{customer_id:<10}{:<9}{:>11}  {state:?}",
                contract.tenant, contract.paid_count
            );
        }
    }
    Ok(())
}

fn format_cents(cents: u64) -> String {
    format!("{}.{:02}", cents / 100, cents % 100)
}
