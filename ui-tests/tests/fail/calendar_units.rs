use staterail::*;

#[derive(States, Clone)]
enum Trial {
    #[state(initial)] Active,
    #[state(done)] Expired,
}

#[workflow]
impl Trial {
    #[after("5M")] fn remind(_: &trial::Active) {}
    #[after("1 month")] fn expire(_: trial::Active) -> trial::Expired { trial::Expired }
    #[after("1y 2d")] fn archive(_: &trial::Active) {}
    #[after("2 months", allow(calendar_units))] fn keep_stored_delay(_: &trial::Active) {}
    #[after("52w")] fn count_weeks(_: &trial::Active) {}
    #[after(30)] fn omit_unit(_: &trial::Active) {}
    #[effect(harmless, after = "1year")] async fn renew(_: &trial::Active) {}
    #[effect(harmless, timeout = "5M")] async fn charge(_: &trial::Active) {}
    #[effect(harmless, retry(max_backoff = "1M"))] async fn notify(_: &trial::Active) {}
}

fn main() {}
