//! A Rust type reduced to one function, so that code which compares encodings is not generic.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Decodes bytes as one Rust type and encodes the result again.
#[derive(Clone, Copy)]
pub struct ErasedType {
    pub(super) name: &'static str,
    pub(super) function: fn(&[u8]) -> Option<Reencoded>,
}

/// A value as this build encodes it.
pub(super) struct Reencoded {
    pub bytes: Vec<u8>,
    /// The field or variant names, aliases included, that each struct and enum accepts, by its
    /// offset in the input. Serde hides those inside a flattened field or a tagged or untagged enum.
    pub declared_names: Vec<DeclaredNames>,
    /// The offset in `bytes` of each `serde_json::Number`, in a build with `arbitrary_precision`.
    pub json_number_offsets: Vec<usize>,
}

pub(super) type DeclaredNames = (usize, &'static [&'static str]);

impl ErasedType {
    /// Returns `None` if the type rejects `bytes`. Callers pass modified bytes as probes, so a
    /// panic in the type's `Deserialize` implementation also counts as a rejection.
    pub(super) fn reencode(self, bytes: &[u8]) -> Option<Reencoded> {
        catch_unwind(AssertUnwindSafe(|| (self.function)(bytes))).ok()?
    }
}
