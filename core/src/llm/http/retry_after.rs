//! Reads how long a provider asks to wait before the next request.

use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;
use serde_json::Value;

/// A provider that asks for a longer delay is tried again after this long.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60 * 60);

pub(super) fn parse_retry_headers(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let number = |name| header(name)?.parse::<f64>().ok();
    let date = |name| httpdate::parse_http_date(header(name)?).ok();
    let until_date = || {
        // Measured on the provider's clock, as ours may differ.
        let now = date("date").unwrap_or_else(SystemTime::now);
        Some(
            date("retry-after")?
                .duration_since(now)
                .unwrap_or_default()
                .min(MAX_RETRY_DELAY),
        )
    };
    (number("retry-after-ms").and_then(|millis| clamp_delay(millis / 1000.0)))
        .or_else(|| clamp_delay(number("retry-after")?))
        .or_else(until_date)
}

/// Gemini sends no header, but a `google.rpc.RetryInfo` among the error's details.
pub(super) fn parse_retry_info(error: &Value) -> Option<Duration> {
    let details = error["details"].as_array()?;
    let delay = details
        .iter()
        .find_map(|detail| detail["retryDelay"].as_str())?;
    clamp_delay(delay.strip_suffix('s')?.parse().ok()?)
}

fn clamp_delay(seconds: f64) -> Option<Duration> {
    (seconds >= 0.0).then(|| Duration::from_secs_f64(seconds.min(MAX_RETRY_DELAY.as_secs_f64())))
}
