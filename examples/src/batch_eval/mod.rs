//! Scores a file of answers: one child run for each case, under a queue's limit.
//!
//! The batch holds its cases by reference, and a case that was scored is never scored again.

mod cases;
pub mod grading;

use serde::{Deserialize, Serialize};
use staterail::data::Blob;
use staterail::{Child, Failure, Partial, States, workflow};

pub use self::cases::{Case, read_cases};
use self::grading::states::{Graded, Ungraded};
pub use self::grading::{Grading, QUEUE, stand_in};
use self::states::*;

/// Each case's score, or why it has none, in the order of the cases.
pub type Scores = Vec<Result<f64, String>>;

/// Where a batch stands.
#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[states(module = states)]
#[allow(missing_docs, reason = "the fields' names say it all")]
pub enum Batch {
    /// The children are at work.
    #[state(initial)]
    Scoring { cases: Vec<Blob<Case>> },
    /// Every case has a score.
    #[state(done)]
    Scored { scores: Blob<Scores> },
    /// Some cases have none.
    #[state(failed)]
    Incomplete { scores: Blob<Scores> },
    /// It was called off, and so were its children.
    #[state(failed)]
    Cancelled,
}

#[workflow(name = "batch_eval", graph = 1, schema = 1)]
impl Batch {
    fn cases(state: &Scoring) -> Vec<Blob<Case>> {
        state.cases.clone()
    }

    #[child(each = cases)]
    fn grade(_: &Scoring, case: Blob<Case>) -> Child<Grading> {
        Child::new(case, grading::states::Judging)
    }

    #[on(grade.ok)]
    fn all_scored(_: Scoring, ends: Vec<Graded>) -> Scored {
        Scored {
            scores: scores(ends.into_iter().map(Ok)),
        }
    }

    #[on(grade.err)]
    fn some_failed(_: Scoring, failure: Failure<Partial<Graded, Ungraded>>) -> Incomplete {
        let ends = failure.error().map(|partial| partial.results.clone());
        Incomplete {
            scores: scores(ends.unwrap_or_default()),
        }
    }

    /// Stop scoring.
    #[on]
    fn cancel(_: Scoring) -> Cancelled {
        Cancelled
    }
}

fn scores(ends: impl IntoIterator<Item = Result<Graded, Failure<Ungraded>>>) -> Blob<Scores> {
    let scores = ends.into_iter().map(|end| match end {
        Ok(Graded { score }) => Ok(score),
        Err(Failure::Error(Ungraded { why }) | Failure::Operator(why)) => Err(why),
        Err(_) => Err("its run was stopped".to_owned()),
    });
    Blob::new(&scores.collect())
}
