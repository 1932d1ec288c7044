//! A subchart with regions, whose enums the crate does not export.

use staterail::{States, subchart};

/// An upload of a `B`.
#[derive(States)]
#[states(subchart)]
pub enum Upload<B: AsRef<str>> {
    /// Waiting for `attach` and `authorize`.
    #[state(initial, parallel)]
    Preparing(Content<B>, Access),
    /// It has both.
    #[state(done)]
    Ready {
        /// What to upload.
        body: B,
    },
}

#[derive(States)]
pub enum Content<B> {
    #[state(initial)]
    Empty,
    Attached(B),
}

#[derive(States)]
pub enum Access {
    #[state(initial)]
    Anonymous,
    Authorized,
}

#[subchart]
impl<B: AsRef<str>> Upload<B> {
    #[on]
    fn attach(_: content::Empty, body: impl Into<B>) -> content::Attached<B> {
        content::Attached(body.into())
    }

    #[on]
    fn authorize(_: access::Anonymous) -> access::Authorized {
        access::Authorized
    }

    #[auto]
    fn join(content: content::Attached<B>, _: access::Authorized) -> upload::Ready<B> {
        upload::Ready { body: content.0 }
    }
}
