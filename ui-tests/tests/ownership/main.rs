//! Machines in memory whose states, context and payloads are not `Clone`, are generic, or borrow.
#![deny(warnings)]

mod allocations;
mod drops;
mod effects;
mod generics;
mod payloads;
mod replies;

use std::cell::RefCell;
use std::rc::Rc;

/// Records the name of each `Resource` that is dropped.
#[derive(Clone, Default)]
struct DropLog(Rc<RefCell<Vec<&'static str>>>);

/// Neither `Clone` nor `Debug`.
struct Resource {
    name: &'static str,
    log: DropLog,
}

impl DropLog {
    fn create_resource(&self, name: &'static str) -> Resource {
        let log = self.clone();
        Resource { name, log }
    }

    /// The names dropped since the last call, sorted.
    fn drain(&self) -> Vec<&'static str> {
        let mut names = self.0.take();
        names.sort_unstable();
        names
    }
}

impl Drop for Resource {
    fn drop(&mut self) {
        self.log.0.borrow_mut().push(self.name);
    }
}
