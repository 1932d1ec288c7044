//! The store, opened with no more rights than a command needs, and the names that it knows.

use std::collections::BTreeSet;

use super::error::{CommandError, CommandResult, Exit};
use super::format::format_names;
use crate::engine::{Access, Builder, Engine};

pub(super) struct Session {
    pub builder: Builder,
}

impl Session {
    /// An engine that creates nothing and writes nothing.
    pub async fn open_reader(self) -> CommandResult<Engine> {
        self.open_client(Access::ReadOnly).await
    }

    /// An engine that writes to a store that exists.
    pub async fn open_writer(self) -> CommandResult<Engine> {
        self.open_client(Access::Existing).await
    }

    /// An engine that runs no effect.
    pub async fn open_client(self, access: Access) -> CommandResult<Engine> {
        Ok(self.builder.client().access(access).open().await?)
    }
}

/// Returns `requested` if it is in `names`. It may be `None` if `names` has one element.
pub(super) fn choose_workflow(
    requested: Option<String>,
    names: BTreeSet<String>,
) -> CommandResult<String> {
    let error = match (requested, names.first()) {
        (Some(name), _) if names.contains(&name) => return Ok(name),
        (None, Some(only)) if names.len() == 1 => return Ok(only.clone()),
        (Some(name), _) => {
            CommandError::new(Exit::NotFound, format!("there is no workflow `{name}`"))
        }
        (None, _) => CommandError::new(Exit::BadInput, "name a workflow with --workflow"),
    };
    Err(error.hint(format!("the workflows are: {}", format_names(&names))))
}

/// The path of a state, given that or enough of its end. A misspelt one would just match no run.
pub(super) fn choose_state(requested: &str, paths: &BTreeSet<String>) -> CommandResult<String> {
    if paths.contains(requested) {
        return Ok(requested.to_owned());
    }
    let suffix = format!(".{requested}");
    let candidates: Vec<_> = paths
        .iter()
        .filter(|path| path.ends_with(&suffix))
        .collect();
    match candidates[..] {
        [only] => Ok(only.clone()),
        [] => Err(
            CommandError::new(Exit::NotFound, format!("there is no state `{requested}`"))
                .hint(format!("the states are: {}", format_names(paths))),
        ),
        _ => Err(CommandError::new(
            Exit::BadInput,
            format!("several states are called `{requested}`"),
        )
        .hint(format!("name one of: {}", format_names(candidates)))),
    }
}
