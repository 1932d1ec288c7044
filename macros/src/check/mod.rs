//! The rules that a graph must satisfy. Each error is reported on the user's token, with a path that
//! demonstrates it and the fix.

mod choice;
mod gates;
mod indexes;
mod loops;
mod purity;
mod sagas;
mod shape;
mod spelling;
mod subcharts;

pub use subcharts::build_duplicate_block_error;

use crate::errors::Errors;
use crate::model::Analysis;
use crate::parse::WorkflowDecl;

/// A subchart gets only the checks that no parent can satisfy for it.
pub fn run_all(workflow: &WorkflowDecl, analysis: &Analysis, errors: &mut Errors) {
    purity::check(workflow, analysis.chart, errors);
    subcharts::check(analysis.chart, errors);
    if !workflow.is_subchart {
        indexes::check(workflow, errors);
    }
    spelling::check(analysis.chart, errors);
    if analysis.chart.incomplete {
        return;
    }
    if workflow.is_subchart {
        choice::check_edges(analysis.chart, errors);
        loops::check(analysis, errors);
        gates::check(analysis, errors);
        return;
    }
    shape::check(analysis, errors);
    choice::check_edges(analysis.chart, errors);
    choice::check_outcomes(analysis.chart, errors);
    loops::check(analysis, errors);
    gates::check(analysis, errors);
    sagas::check(analysis, errors);
}
