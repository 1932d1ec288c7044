//! The guarantees that users rely on under deploys, outages, restores and misbehaving runs.

mod backend;
mod children;
mod crash_loop;
mod deploys;
mod errors;
mod fairness;
mod fan_out;
mod filters;
mod gates;
mod helpers;
mod in_doubt;
mod isolation;
mod link;
mod maintenance;
mod outages;
mod regions;
mod restores;
mod termination;
mod workflows;
