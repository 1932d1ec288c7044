//! A workflow that nests one subchart twice.

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use staterail::{EffectError, Failure, In, States, workflow};

use crate::subcharts::approvals::{Approval, Approved, Notifying, Policy, SendMail};

/// The recipient and the idempotency key of each mail.
#[derive(Clone, Default)]
pub struct Outbox(pub Arc<Mutex<Vec<(String, String)>>>);

impl SendMail for Outbox {
    fn send_mail(&self, recipient: &str, idempotency_key: &str) {
        let mail = (recipient.into(), idempotency_key.into());
        self.0.lock().unwrap().push(mail);
    }
}

impl Outbox {
    pub fn list_recipients(&self) -> Vec<String> {
        let mails = self.0.lock().unwrap();
        mails.iter().map(|mail| mail.0.clone()).collect()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Policies {
    pub manager: Policy,
    pub finance: Policy,
}

pub fn create_policies() -> Policies {
    let [manager, finance] = ["lead", "controller"].map(|approver| Policy {
        approver: approver.into(),
        request_count: 0,
    });
    Policies { manager, finance }
}

#[derive(States, Clone, Serialize, Deserialize)]
#[states(module = states)]
pub enum Expense {
    #[state(initial, nested, context = manager)]
    Manager(Approval),
    #[state(nested, context = finance)]
    Finance(Approval),
    #[state(done, only_via = finance_approve)]
    Paid { released_by: String },
    #[state(failed)]
    Dropped { reason: String },
}
pub use states::*;

#[workflow(name = "expense", context = Policies, services = Outbox)]
impl Expense {
    #[auto]
    fn forward(_: In<Manager, Approved>) -> Finance {
        Finance
    }

    #[auto]
    fn pay(state: In<Finance, Approved>) -> Paid {
        let released_by = state.into_inner().by;
        Paid { released_by }
    }

    #[on(done)]
    fn drop_at_manager(_: Manager) -> Dropped {
        let reason = "manager".into();
        Dropped { reason }
    }

    #[on(done)]
    fn drop_at_finance(_: Finance) -> Dropped {
        let reason = "finance".into();
        Dropped { reason }
    }

    #[on(manager_notify.err)]
    fn fail_at_manager(_: In<Manager, Notifying>, failure: Failure<String>) -> Dropped {
        let reason = failure.to_string();
        Dropped { reason }
    }

    #[on(err)]
    fn fail_at_finance(_: Finance, error: EffectError) -> Dropped {
        let reason = error.to_string();
        Dropped { reason }
    }
}
