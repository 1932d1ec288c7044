//! Blobs, logs and secrets, without an engine.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use staterail::data::{
    Blob, DataError, Keyring, Loader, Log, Secret, decode, digest, encode, encode_input, from_json,
    to_json,
};

fn build_keyring(current: u8, old: &[u8]) -> Keyring {
    let mut keys = Keyring::default();
    keys.set_current([current; 32].into());
    old.iter().for_each(|&old| keys.add_old([old; 32].into()));
    keys
}

#[test]
fn equal_values_create_one_blob() {
    let blob = || Blob::new(&(0..50).map(|n| (n, n)).collect::<HashMap<u8, u8>>());
    let first = encode(&(blob(), blob())).unwrap();
    assert_eq!(
        (first.attachments.new.len(), first.attachments.refs.len()),
        (1, 0)
    );

    let second = encode(&first.value).unwrap();
    assert_eq!(second.bytes, first.bytes);
    assert_eq!(second.attachments.new, []);
    assert_eq!(second.attachments.refs, [blob().id().unwrap()]);
}

#[test]
fn log_digest_does_not_depend_on_commit_boundaries() {
    let mut stepwise = Log::new();
    for n in 0..20 {
        stepwise.push(&n);
        stepwise = encode(&stepwise).unwrap().value;
    }
    assert_eq!(digest(&stepwise), digest(&(0..20).collect::<Log<i32>>()));
    assert_ne!(stepwise, (0..20).rev().collect());
}

#[test]
fn long_pending_log_is_dropped_without_recursion() {
    let log: Log<u32> = (0..50_000).collect();
    assert_eq!(log.len(), 50_000);
}

#[test]
fn blob_inside_a_log_entry_is_stored_first_and_referenced() {
    let log: Log<Blob<String>> = ["page".into()].into_iter().collect();
    let [blob, entry] = &encode(&log).unwrap().attachments.new[..] else {
        panic!("expected two attachments")
    };
    assert_eq!(entry.referenced_ids, [blob.id]);
}

#[test]
fn unstorable_entry_fails_the_enclosing_value() {
    #[derive(Serialize, Deserialize)]
    struct Chat {
        log: Log<Vec<Option<()>>>,
    }
    let log = [vec![Some(())], vec![]].into_iter().collect();
    let error = encode(&Chat { log }).unwrap_err().to_string();
    assert!(
        error.starts_with("`log[0]` cannot be stored: `Some` of"),
        "{error}"
    );
}

#[tokio::test]
async fn json_accepts_plain_values_and_preserves_pending_ones() {
    type Payload = (Blob<String>, Log<Blob<u8>>, Secret<String>);
    let (blob, log, secret): Payload = from_json(&json!(["text", [1, 2], "pin"])).unwrap();
    let loader = Loader::default();
    assert_eq!(loader.load(&blob).await.unwrap(), "text");
    assert_eq!(
        loader.load(&loader.tail(&log, 1).await.unwrap()[0]).await,
        Ok(2)
    );
    assert_eq!(loader.open(&secret).await.unwrap(), "pin");
    assert_eq!(
        json!((&blob, &log, &secret)),
        json!(["text", [1, 2], {"$secret": "redacted"}])
    );

    let mut partly_stored = encode(&log).unwrap().value;
    partly_stored.push(&Blob::new(&3));
    assert_eq!(from_json(&json!(partly_stored)), Ok(partly_stored));
    let shown = to_json(&encode(&blob).unwrap().bytes).unwrap();
    assert_eq!(from_json(&shown), Ok(blob));
}

#[test]
fn new_secret_requires_an_input_and_a_key() {
    let secret = Secret::from("pin");
    assert!(
        encode(&secret)
            .unwrap_err()
            .to_string()
            .contains("a sender or an effect")
    );
    assert_eq!(
        encode_input(&vec![secret.clone()], &Keyring::default()).unwrap_err(),
        DataError::NoKey
    );
    assert!(encode_input(&Blob::new(&secret), &build_keyring(1, &[])).is_err());
    assert!(encode_input(&Secret::new(&Blob::from("plain")), &build_keyring(1, &[])).is_err());

    let sealed = encode_input(&secret, &build_keyring(1, &[])).unwrap();
    assert_eq!(encode(&sealed.value).unwrap().bytes, sealed.bytes);
    assert_ne!(
        encode_input(&secret, &build_keyring(1, &[])).unwrap().bytes,
        sealed.bytes
    );
}

#[test]
fn secret_reference_is_never_accepted_or_shown_as_json() {
    let sealed = encode_input(&Secret::from("pin"), &build_keyring(1, &[])).unwrap();
    assert_eq!(
        to_json(&sealed.bytes).unwrap(),
        json!({"$secret": "redacted"})
    );
    let reference = json!({"$secret": sealed.value.id().unwrap()});
    assert!(from_json::<Secret<serde_json::Value>>(&reference).is_err());
    assert!(decode::<Secret<String>>(&encode(&"pin".to_owned()).unwrap().bytes).is_err());
}

#[test]
fn requests_compare_secrets_by_a_keyed_hash_that_survives_rotation() {
    let digest_request =
        |pin: &str, keys| encode_input(&Secret::from(pin), &keys).unwrap().request();
    let first = digest_request("1234", build_keyring(1, &[])).stored();
    assert!(digest_request("1234", build_keyring(1, &[])).matches(first));
    assert!(digest_request("1234", build_keyring(2, &[1])).matches(first));
    assert!(!digest_request("1235", build_keyring(1, &[])).matches(first));
    assert!(!digest_request("1234", build_keyring(2, &[])).matches(first));
}
