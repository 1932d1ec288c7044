//! A parent: one child, a fan-out of children, and edges that abandon them.

use serde::{Deserialize, Serialize};
use staterail::{Child, Io, States, workflow};

use super::article::{self, Article};
use super::order::{self, Order};
use super::{RunContext, Safety};
use crate::simulation::services::{MockError, MockOutput, MockServices, call_service};

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Edition {
    #[state(initial)]
    Planning,
    #[state(parallel)]
    Making(Paper, Text),
    #[state(done)]
    Printed,
    #[state(failed)]
    Scrapped,
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Paper {
    #[state(initial)]
    Buying,
    Bought,
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Text {
    #[state(initial)]
    Writing,
    Written,
}
pub use self::{edition::*, paper::*, text::*};

#[workflow(name = "edition", context = RunContext, services = MockServices)]
impl Edition {
    #[enter]
    fn enter_planning(_: &Planning, ctx: &mut RunContext) {
        ctx.visit_count += 1;
    }
    #[effect(harmless, timeout = "2s")]
    async fn plan(
        _: &Planning,
        ctx: &RunContext,
        io: Io<MockServices>,
    ) -> Result<MockOutput, MockError> {
        call_service(&io, Safety::Harmless.named("plan"), ctx.visit_count, None).await
    }
    #[on(plan.ok)]
    fn planned(_: Planning) -> Making {
        Making
    }
    #[on(plan.err)]
    fn no_plan(_: Planning) -> Scrapped {
        Scrapped
    }

    #[child]
    fn buy(_: &Buying) -> Child<Order> {
        Child::new(RunContext::default(), order::Reserving)
    }
    #[on(buy.ok)]
    fn bought(_: Buying) -> Bought {
        Bought
    }
    #[on(buy.err)]
    fn made_do(_: Buying) -> Bought {
        Bought
    }

    fn list_pages(ctx: &RunContext) -> Vec<u32> {
        (0..ctx.visit_count % 3).collect()
    }
    #[child(each = list_pages)]
    fn page(_: &Writing, visit_count: u32) -> Child<Article> {
        Child::new(
            RunContext {
                visit_count,
                ..RunContext::default()
            },
            article::Drafting,
        )
    }
    #[on(page.ok)]
    fn written(_: Writing) -> Written {
        Written
    }
    #[on(page.err)]
    fn left_blank(_: Writing) -> Written {
        Written
    }

    #[auto]
    fn print(_: Bought, _: Written) -> Printed {
        Printed
    }
    #[on(max = 1)]
    fn replan(_: Making) -> Planning {
        Planning
    }
    #[after("4s")]
    fn too_late(_: Making) -> Scrapped {
        Scrapped
    }
}
