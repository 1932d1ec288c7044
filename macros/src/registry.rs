//! The only state that outlives a macro call: a count of the enums, and the impl blocks so far.
//!
//! No generated behaviour depends on it. An enum's serial number makes the names of its exported macros
//! unique. The blocks let one error replace all those that a second impl block would cause.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| {
    let executable = std::env::current_exe().unwrap_or_default();
    Mutex::new(Registry::for_executable(&executable))
});

/// The registry of this process.
pub fn lock() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Two impl blocks with the same key implement `Workflow` for the same type.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockKey {
    pub serial_number: u32,
    /// A digest of the enum's names. An enum of another crate may have a local enum's serial number.
    pub identity: String,
    /// The enum's generic arguments, without the block's own parameters.
    pub arguments: String,
}

#[derive(Default)]
pub struct Registry {
    /// A compiler expands each item of one crate once. An editor's process serves many crates, and
    /// expands an item again after each edit, so no block is recorded there.
    is_compiler: bool,
    enum_count: u32,
    blocks: BTreeSet<BlockKey>,
    /// The serial numbers of the enums that have two blocks with one key.
    duplicated_enums: BTreeSet<u32>,
}

impl Registry {
    fn for_executable(executable: &Path) -> Self {
        let stem = executable.file_stem().unwrap_or_default();
        Self {
            is_compiler: ["rustc", "rustdoc", "clippy-driver"]
                .iter()
                .any(|name| stem == *name),
            ..Self::default()
        }
    }

    pub fn is_compiler(&self) -> bool {
        self.is_compiler
    }

    pub fn allocate_serial_number(&mut self) -> u32 {
        self.enum_count = self.enum_count.wrapping_add(1);
        self.enum_count
    }

    /// Records an impl block. Returns whether it repeats an earlier one.
    pub fn register_block(&mut self, key: BlockKey) -> bool {
        let serial_number = key.serial_number;
        let is_duplicate = self.is_compiler && !self.blocks.insert(key);
        if is_duplicate {
            self.duplicated_enums.insert(serial_number);
        }
        is_duplicate
    }

    pub fn has_duplicate_block(&self, serial_number: u32) -> bool {
        self.duplicated_enums.contains(&serial_number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_key(serial_number: u32) -> BlockKey {
        BlockKey {
            serial_number,
            identity: "Order".into(),
            arguments: String::new(),
        }
    }

    #[test]
    fn editor_never_reports_an_error_from_earlier_expansions() {
        for executable in [
            "libexec/rust-analyzer-proc-macro-srv",
            "rust-analyzer.exe",
            "",
        ] {
            let mut registry = Registry::for_executable(Path::new(executable));
            let serial_number = registry.allocate_serial_number();
            assert!(!registry.register_block(build_key(serial_number)));
            assert!(!registry.register_block(build_key(serial_number)));
            assert!(!registry.has_duplicate_block(serial_number));
        }
    }

    #[test]
    fn compiler_tells_enums_of_one_name_apart() {
        let mut registry = Registry::for_executable(Path::new("bin/rustc.exe"));
        let [first, second] = [(); 2].map(|()| registry.allocate_serial_number());
        assert!(!registry.register_block(build_key(first)));
        assert!(!registry.register_block(build_key(second)));
        assert!(registry.register_block(build_key(second)));
        assert!(!registry.has_duplicate_block(first));
        assert!(registry.has_duplicate_block(second));
    }
}
