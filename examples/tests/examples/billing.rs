//! The results of the `billing` example's year.

use staterail::Error;
use staterail_examples::billing::scenario::{TENANTS, find_subscriptions, run_year};
use staterail_examples::billing::{
    Account, Gateway, Subscription, TENANT_CONCURRENCY, format_account_id,
};

#[tokio::test]
async fn year_charges_each_month_once_within_the_tenant_limit() -> Result<(), Error> {
    let gateway = Gateway::default();
    let kit = run_year(&gateway).await?;

    // How many subscriptions paid in each month, the price, and how many charges were declined.
    let expected = [
        ([8, 8, 8, 8, 8, 7, 7, 7, 6, 6, 6, 6], 2900, 2 + 4),
        ([3, 3, 3, 3, 3, 2, 2, 2, 2, 2, 2, 2], 1200, 2 + 4),
        ([2; 12], 500, 2),
    ];
    for (tenant, (payer_counts, cents, declined_count)) in TENANTS.iter().zip(expected) {
        let account = kit
            .snapshot::<Account>(&format_account_id(tenant.name))
            .await?;
        let (monthly_cents, stats) = (
            payer_counts.map(|count| count * cents),
            gateway.get_stats(tenant.name),
        );
        assert_eq!(
            account.context().monthly_cents,
            monthly_cents,
            "{}",
            tenant.name
        );
        assert_eq!(stats.charged_cents, monthly_cents.iter().sum::<u64>());
        assert_eq!(stats.declined_count, declined_count);
        assert!(stats.peak_concurrency <= TENANT_CONCURRENCY);
    }
    let largest = gateway.get_stats("gym");
    assert_eq!(largest.peak_concurrency, TENANT_CONCURRENCY);
    assert!(largest.repeated_count > 0, "no response was lost");

    for (customer_id, subscription_count, state, paid_count) in [
        (2, 3, Subscription::Active, 12),
        (3, 2, Subscription::Suspended, 5),
        (8, 1, Subscription::Cancelled, 8),
    ] {
        let found = find_subscriptions(&kit, customer_id).await?;
        let found: Vec<_> = found
            .into_iter()
            .map(|(state, contract)| (state, contract.paid_count))
            .collect();
        assert_eq!(found, vec![(state, paid_count); subscription_count]);
    }
    assert!(kit.replay("subscription/gym/2").await?.agrees());
    Ok(())
}
