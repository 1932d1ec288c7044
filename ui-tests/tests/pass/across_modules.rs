//! Enums in several modules, with the impl block in yet another, where their names mean other things.
#![deny(warnings)]

use staterail::*;

mod model {
    #[derive(staterail::States, Clone)]
    #[states(module = states)]
    pub enum Job {
        #[state(initial, nested)] Running(phases::Phase),
        #[state(done)] Over,
    }

    pub mod phases {
        use super::deep::Search;

        #[derive(staterail::States, Clone)]
        pub enum Phase { #[state(initial, nested)] Searching(Search) }
    }

    pub mod deep {
        #[derive(staterail::States, Clone)]
        pub enum Search { #[state(initial)] Asking, Reading }
    }
}

mod logic {
    use crate::model::deep::search::{Asking, Reading};
    use crate::model::states::{Over, Running};

    #[allow(dead_code)]
    struct Search;
    #[allow(dead_code)]
    struct Phase;

    #[staterail::workflow]
    impl crate::model::Job {
        #[on] fn answer(_: Asking) -> Reading { Reading }
        #[on] fn stop(_: Running) -> Over { Over }
    }
}

/// Private, with regions that no action names, and called from outside the impl block's module.
mod restricted {
    #[derive(staterail::States, Clone)]
    enum Desk { #[state(initial, parallel)] Open(Lamp, Fan), #[state(done)] Closed }
    #[derive(staterail::States, Clone)]
    enum Lamp { #[state(initial)] Lit }
    #[derive(staterail::States, Clone)]
    enum Fan { #[state(initial)] Spinning }

    mod logic {
        use super::desk::{Closed, Open};

        #[staterail::workflow]
        impl super::Desk {
            #[on] fn close(_: Open) -> Closed { Closed }
        }
    }

    pub fn close_desk() -> staterail::Progress {
        logic::DeskMachine::new(desk::Open).close().snapshot().progress()
    }
}

fn main() {
    assert_eq!(restricted::close_desk(), Progress::Done);
    let job = logic::JobMachine::new(model::deep::search::Asking).answer();
    assert_eq!(job.snapshot().states(), ["Running.Searching.Reading"]);
    assert_eq!(job.stop().snapshot().progress(), Progress::Done);
}
