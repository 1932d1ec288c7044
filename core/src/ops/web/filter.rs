//! The filter of a list of runs, as the parameters of its URL.

use std::collections::BTreeSet;
use std::time::Duration;

use super::api::validate_page_size;
use super::error::ApiError;
use super::search::apply_parameter;
use crate::Engine;
use crate::engine::Query;
use crate::store::Name;

/// The parameters by which the store counts runs.
const CATEGORY_PARAMETERS: [&str; 5] = ["workflow", "graph", "schema", "state", "status"];
const SEARCH_PARAMETERS: [&str; 7] = [
    "id_prefix",
    "where",
    "parent",
    "created_since",
    "created_before",
    "entered_since",
    "entered_before",
];
const PAGING_PARAMETERS: [&str; 4] = ["sort", "limit", "after", "before"];
/// A page repeats its filter in many links.
const MAX_PAGE_FILTER_BYTES: usize = 4096;
/// The most by which the clock of a child's worker is assumed to be behind that of its parent's.
const MAX_CLOCK_SKEW: Duration = Duration::from_mins(1);

/// The value of `status` that selects every live run.
pub(super) const LIVE_STATUS: &str = "live";

/// Parameters of `api/find`, in order. Only `where` may be repeated.
#[derive(Clone, Default)]
pub(super) struct RunFilter(Vec<(String, String)>);

/// Splits `cents>=100` into `cents` and `>`.
fn parse_condition_head(text: &str) -> Option<(&str, &str)> {
    let (name, rest) = text.split_at(text.find(['=', '<', '>'])?);
    Some((name.trim(), &rest[..1]))
}

impl RunFilter {
    /// Ignores unknown and empty parameters. The search text `q` becomes a condition if it starts
    /// with one of `index_names` and an operator, and otherwise an ID prefix.
    pub fn from_page_parameters(
        parameters: &[(String, String)],
        index_names: &BTreeSet<Name>,
    ) -> Result<Self, ApiError> {
        let mut filter = Self::default();
        let (searches, others): (Vec<_>, Vec<_>) =
            parameters.iter().partition(|(name, _)| name == "q");
        for (name, value) in others {
            match name.as_str() {
                "id_prefix" | "where" => filter.insert(name, value.trim()),
                _ if Self::has_parameter(name) => filter.insert(name, value),
                _ => {}
            }
        }
        if let Some((_, text)) = searches.last() {
            match parse_condition_head(text).filter(|(name, _)| index_names.contains(*name)) {
                Some(head) => {
                    filter.0.retain(|(name, other)| {
                        name != "where" || parse_condition_head(other) != Some(head)
                    });
                    filter.insert("where", text.trim());
                }
                None => filter.insert("id_prefix", text.trim()),
            }
        }
        let byte_count: usize = filter.0.iter().map(|(_, value)| value.len()).sum();
        if byte_count > MAX_PAGE_FILTER_BYTES {
            return Err(ApiError::invalid(format!(
                "the filter has {byte_count} bytes, over the limit of {MAX_PAGE_FILTER_BYTES}"
            )));
        }
        Ok(filter)
    }

    /// Refuses unknown, empty and paging parameters, since ignoring one would select more runs.
    pub fn from_api_parameters(parameters: &[(String, String)]) -> Result<Self, ApiError> {
        let mut filter = Self::default();
        for (name, value) in parameters {
            if !Self::has_parameter(name) {
                return Err(ApiError::invalid(format!("there is no parameter {name:?}")));
            } else if PAGING_PARAMETERS.contains(&name.as_str()) {
                let message = format!("`{name}` does not apply to a bulk action");
                return Err(ApiError::invalid(message));
            } else if value.is_empty() {
                return Err(ApiError::invalid(format!("`{name}` is empty")));
            }
            filter.insert(name, value);
        }
        Ok(filter)
    }

    fn has_parameter(name: &str) -> bool {
        let names = CATEGORY_PARAMETERS.iter().chain(&SEARCH_PARAMETERS);
        names.chain(&PAGING_PARAMETERS).any(|known| *known == name)
    }

    fn insert(&mut self, name: &str, value: &str) {
        self.0.retain(|(other, _)| other != name || name == "where");
        if !value.is_empty() {
            self.0.push((name.to_owned(), value.to_owned()));
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let mut parameters = self.parameters();
        parameters.find_map(|(other, value)| (other == name).then_some(value))
    }

    pub fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    /// Whether the store's counts tell how many runs match.
    pub fn is_countable(&self) -> bool {
        SEARCH_PARAMETERS
            .iter()
            .all(|name| self.get(name).is_none())
    }

    /// The first page of the filter with only the parameters for which `keep` is true.
    pub fn retain(&self, keep: impl Fn(&str, &str) -> bool) -> Self {
        let mut filter = self.clone();
        (filter.0)
            .retain(|(name, value)| !matches!(&**name, "after" | "before") && keep(name, value));
        filter
    }

    /// The first page of the filter with `name` set to `value`, or removed if that is `None`.
    pub fn with<'a>(&self, name: &str, value: impl Into<Option<&'a str>>) -> Self {
        let mut filter = self.retain(|_, _| true);
        filter.insert(name, value.into().unwrap_or_default());
        filter
    }

    /// The filter without its order, page size and cursor.
    pub fn without_paging(&self) -> Self {
        self.retain(|name, _| !PAGING_PARAMETERS.contains(&name))
    }

    /// The relative URL of `page` with this filter.
    pub fn build_link(&self, page: &str) -> String {
        let mut serializer = form_urlencoded::Serializer::new(String::new());
        match &*serializer.extend_pairs(&self.0).finish() {
            "" => page.to_owned(),
            query if page.contains('?') => format!("{page}&{query}"),
            query => format!("{page}?{query}"),
        }
    }

    pub async fn build_query(&self, engine: &Engine) -> Result<Query, ApiError> {
        let mut query = Query::new().limit(validate_page_size(None)?);
        for (name, value) in &self.0 {
            query = apply_parameter(query, name, value)?;
        }
        // Format 2 pruned a run without renaming its children's parent, so a later run with the
        // same ID would inherit them. This bound also ends the scan of earlier runs' children.
        if let Some(parent_id) = self.get("parent")
            && let Some(created_at) = engine.load_creation_time(parent_id).await?
        {
            query = query.created(created_at - MAX_CLOCK_SKEW..);
        }
        Ok(query)
    }
}
