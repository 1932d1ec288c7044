//! Requested derives and serde attributes reach the generated types.
#![deny(warnings)]

use staterail::*;

use serde::{Deserialize, Serialize};

fn seven() -> u8 {
    7
}

#[derive(States, Clone, Serialize, Deserialize)]
#[states(derive(Clone, Debug, PartialEq, Serialize, Deserialize))]
#[serde(rename_all_fields = "camelCase")]
enum Form {
    #[state(initial)]
    Open {
        first_name: String,
        #[serde(rename = "n", default = "seven")]
        number: u8,
    },
    #[state(done)]
    Closed,
}

#[workflow(name = "form", derive(Debug, PartialEq))]
impl Form {
    #[inline]
    #[on]
    pub(crate) fn sign_off(_: form::Open, _signed_by: String) -> form::Closed {
        form::Closed
    }
}

fn main() {
    let open: form::Open = serde_json::from_str(r#"{"firstName": "a"}"#).unwrap();
    assert_eq!(
        open,
        form::Open {
            first_name: "a".into(),
            number: 7
        }
    );
    assert_eq!(
        serde_json::to_string(&open).unwrap(),
        r#"{"firstName":"a","n":7}"#
    );
    let event: FormEvent = serde_json::from_str(r#"{"sign_off": {"signed_by": "b"}}"#).unwrap();
    assert_eq!(
        event,
        FormEvent::SignOff {
            signed_by: "b".into()
        }
    );
}
