//! Two versions of one workflow, and the migration between them.

use staterail::MigrateFrom;

pub mod v1 {
    use self::ticket::*;

    #[derive(staterail::States, Clone, serde::Serialize, serde::Deserialize)]
    pub enum Ticket {
        #[state(initial)]
        Open { euros: u32 },
        #[state(done)]
        Closed { euros: u32 },
    }

    #[staterail::workflow(name = "ticket")]
    impl Ticket {
        #[on]
        fn add_euro(state: &mut Open) {
            state.euros += 1;
        }
        #[on]
        fn close(state: Open) -> Closed {
            Closed { euros: state.euros }
        }
    }
}

pub mod v2 {
    use self::ticket::*;

    #[derive(staterail::States, Clone, serde::Serialize, serde::Deserialize)]
    pub enum Ticket {
        #[state(initial)]
        Open { cents: u32 },
        #[state(done)]
        Closed { cents: u32 },
    }

    #[staterail::workflow(name = "ticket", graph = 2, schema = 2)]
    impl Ticket {
        #[on]
        fn close(state: Open) -> Closed {
            Closed { cents: state.cents }
        }
    }
}

impl MigrateFrom<v1::Ticket> for v2::Ticket {
    fn migrate(state: v1::Ticket, (): ()) -> Result<(Self, ()), String> {
        let state = match state {
            v1::Ticket::Open { euros } => Self::Open { cents: euros * 100 },
            v1::Ticket::Closed { euros } => Self::Closed { cents: euros * 100 },
        };
        Ok((state, ()))
    }
}
