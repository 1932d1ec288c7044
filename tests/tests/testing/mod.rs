//! The test kit, used as its users would.

mod clock;
mod flows;
mod paths;
mod restarts;
mod stubs;

type Test = Result<(), staterail::Error>;
