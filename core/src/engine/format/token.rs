//! Visit tokens, which tie an event to what its sender saw.

use std::fmt;
use std::str::FromStr;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::encoding::{pack, serialize_trimmed, unpack};
use super::ids::LocalId;
use super::visit::{Visit, find_latest_id, find_visit_by_id};
use crate::engine::error::Error;
use crate::machine::table::is_within;
use crate::store::{Name, RunId, RunNumber};

/// An optimistic-concurrency token for one visit, that is, one activation of one state of one run.
///
/// An event that is sent to it moves only that state's region, and only as the token's holder saw
/// it. As text it is safe in a URL. It is no secret and proves nobody's identity.
#[derive(Clone, PartialEq, Eq, Hash)]
#[doc(alias = "VisitToken")]
pub struct Token(TokenFields);

#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
struct TokenFields {
    run_id: RunId,
    run_number: RunNumber,
    visit_id: LocalId,
    /// The latest visit or amendment that the holder can have seen.
    max_seen_id: LocalId,
    /// Set only if several states share `visit_id`.
    #[serde(default)]
    state: Option<Name>,
    /// The latest amendment of the visit and its ancestors.
    #[serde(default)]
    amendment_id: LocalId,
}

serialize_trimmed!(TokenFields { run_id, run_number, visit_id, max_seen_id; optional state, amendment_id });

/// A token, resolved against the run's visits.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TokenTarget {
    pub visit: Visit,
    pub max_seen_id: LocalId,
}

impl Token {
    /// The token of the visit to `state` among `visits`.
    pub(crate) fn new(
        run_id: &RunId,
        run_number: RunNumber,
        visits: &[Visit],
        state: &str,
    ) -> Self {
        let visit = visits.iter().find(|visit| visit.state == state);
        let visit_id = visit.map_or(0, |visit| visit.id);
        let seen_ids = visits
            .iter()
            .filter(|visit| visit.is_ancestor_or_descendant(state))
            .map(Visit::latest_id);
        let is_shared = visits.iter().filter(|visit| visit.id == visit_id).count() > 1;
        Self(TokenFields {
            run_id: run_id.clone(),
            run_number,
            visit_id,
            max_seen_id: seen_ids.max().unwrap_or(0),
            state: visit.filter(|_| is_shared).map(|visit| visit.state.clone()),
            amendment_id: find_latest_amendment(visits, state),
        })
    }

    /// The token of the top-level state, which covers every region.
    pub(crate) fn for_run(run_id: &RunId, run_number: RunNumber, visits: &[Visit]) -> Self {
        let state = visits.first().map_or("", |visit| &visit.state);
        Self::new(run_id, run_number, visits, state)
    }

    /// Replaces the latest ID that the holder can have seen.
    pub(crate) fn map_max_seen_id(mut self, map: impl FnOnce(LocalId) -> LocalId) -> Self {
        self.0.max_seen_id = map(self.0.max_seen_id);
        if self.0.amendment_id > self.0.max_seen_id {
            self.0.amendment_id = 0;
        }
        self
    }

    /// The ID of its run.
    #[must_use]
    pub fn run_id(&self) -> &str {
        &self.0.run_id
    }

    pub(crate) fn run_number(&self) -> RunNumber {
        self.0.run_number
    }

    /// Finds the token's visit. `None` if it has ended, or if the holder saw a later visit or
    /// amendment than the run has, which a restore has discarded.
    pub(crate) fn resolve(&self, run_number: RunNumber, visits: &[Visit]) -> Option<TokenTarget> {
        let token = Some(&self.0).filter(|token| {
            token.run_number == run_number && token.max_seen_id <= find_latest_id(visits)
        })?;
        let is_named = |visit: &&Visit| {
            visit.id == token.visit_id && Some(&visit.state) == token.state.as_ref()
        };
        let named = visits.iter().find(is_named);
        let visit = named.or_else(|| find_visit_by_id(visits, token.visit_id))?;
        // Later visits elsewhere in the run would hide the loss from the check above.
        let has_amendment = token.amendment_id <= find_latest_amendment(visits, &visit.state);
        has_amendment.then(|| TokenTarget {
            visit: visit.clone(),
            max_seen_id: token.max_seen_id,
        })
    }
}

/// The latest amendment of `state` and its ancestors, or zero.
fn find_latest_amendment(visits: &[Visit], state: &str) -> LocalId {
    let ancestors = visits.iter().filter(|visit| is_within(state, &visit.state));
    ancestors.map(|visit| visit.amendment_id).max().unwrap_or(0)
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&URL_SAFE_NO_PAD.encode(pack(&self.0)))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Token({:?}, visit {})", self.0.run_id, self.0.visit_id)
    }
}

impl FromStr for Token {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bytes = URL_SAFE_NO_PAD.decode(text.trim()).ok();
        bytes
            .and_then(|bytes| unpack(&bytes).map(Self).ok())
            .ok_or_else(|| Error::invalid("the token", "is truncated, or is not a token"))
    }
}

impl Serialize for Token {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Token {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(de::Error::custom)
    }
}
