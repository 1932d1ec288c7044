//! Keeps two instantiations of a generic workflow from sharing a name and a version.

use std::any::{TypeId, type_name};

use crate::engine::error::Error;
use crate::store::Version;

/// The Rust type that defines a workflow version.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct WorkflowType {
    id: TypeId,
    name: &'static str,
}

impl WorkflowType {
    pub fn new<W: 'static>() -> Self {
        Self {
            id: TypeId::of::<W>(),
            name: type_name::<W>(),
        }
    }

    /// Fails if `other`, which has the same `version`, is this enum with other type arguments. Their
    /// graphs are equal, so no fingerprint would stop one from decoding the other's runs.
    pub fn check_instantiation(self, other: Self, version: &Version) -> Result<(), Error> {
        let get_enum_path = |ty: Self| Some(ty.name.split_once('<')?.0);
        if self.id == other.id
            || get_enum_path(self).is_none_or(|path| Some(path) != get_enum_path(other))
        {
            return Ok(());
        }
        let reason = format!(
            "{version} is both `{}` and `{}`: give each instantiation its own name, as in `#[workflow(name = T::NAME)]`",
            self.name, other.name
        );
        Err(Error::invalid("the workflow", reason))
    }
}
