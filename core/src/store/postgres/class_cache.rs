//! Caching the IDs of classes, and the feed's offset. See `classes.sql`.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::args::{Args, INTS, TEXTS};
use super::client::Client;
use super::pool::Workload;
use crate::lock::lock;
use crate::store::StoreResult;
use crate::store::sql::{RunCategory, Value};

/// The cache is emptied beyond this size. A wide parallel chart can have very many classes.
const MAX_CLASS_COUNT: usize = 10_000;

#[derive(Clone, Copy)]
pub struct ClassId {
    pub class: i64,
    pub version: i64,
}

/// The result of `intern_classes`.
#[derive(Default)]
pub struct InternedClasses {
    /// `None` if there are no classes. The server then does not check it.
    pub incarnation: Option<i64>,
    pub feed_offset: i64,
    pub ids: Vec<ClassId>,
}

#[derive(Default)]
pub struct ClassCache(Mutex<CacheState>);

#[derive(Default)]
struct CacheState {
    incarnation: Option<i64>,
    feed_offset: i64,
    ids: BTreeMap<RunCategory, ClassId>,
}

impl ClassCache {
    /// Returns the IDs of `categories`, in order. It stores those that are new.
    pub async fn intern(
        &self,
        client: &Client,
        categories: &[RunCategory],
    ) -> StoreResult<InternedClasses> {
        if categories.is_empty() {
            return Ok(InternedClasses::default());
        }
        if let Some(interned) = self.get_cached(categories) {
            return Ok(interned);
        }
        let sql = "SELECT _incarnation, _feed_offset, unnest(_classes), unnest(_versions)
                   FROM @intern_classes($*)";
        let args = build_category_args(categories);
        let mut interned = InternedClasses::default();
        for mut row in client.call(Workload::Write, sql, &args).await? {
            (interned.incarnation, interned.feed_offset) = (row.read()?, row.read()?);
            let (class, version) = (row.read()?, row.read()?);
            interned.ids.push(ClassId { class, version });
        }

        let mut state = lock(&self.0);
        if state.incarnation != interned.incarnation || state.ids.len() > MAX_CLASS_COUNT {
            state.ids.clear();
        }
        (state.incarnation, state.feed_offset) = (interned.incarnation, interned.feed_offset);
        let ids = interned.ids.iter().copied();
        state.ids.extend(categories.iter().cloned().zip(ids));
        Ok(interned)
    }

    /// Call this when the server reports another incarnation.
    pub fn clear(&self) {
        lock(&self.0).ids.clear();
    }

    fn get_cached(&self, categories: &[RunCategory]) -> Option<InternedClasses> {
        let state = lock(&self.0);
        let ids = categories.iter().map(|key| state.ids.get(key).copied());
        Some(InternedClasses {
            incarnation: state.incarnation,
            feed_offset: state.feed_offset,
            ids: ids.collect::<Option<_>>()?,
        })
    }
}

/// The arguments of `intern_classes`.
pub fn build_category_args(categories: &[RunCategory]) -> Args<'static> {
    let rows = categories.iter().map(|category| {
        let [workflow, graph, schema] = Value::from_version(&category.version);
        let states = Value::Text(category.encode_states());
        [
            workflow,
            graph,
            schema,
            category.status.name().into(),
            states,
        ]
    });
    Args::default().with_table([TEXTS, INTS, INTS, TEXTS, TEXTS], rows)
}
