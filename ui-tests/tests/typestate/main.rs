//! staterail as a typestate library, in a build that has no engine.

mod assertions;
mod connection;
mod constants;
mod fast_path;
mod generic_code;
mod programs;
mod purchase;
mod ring;
mod scxml;
mod start;
mod transition_tables;
