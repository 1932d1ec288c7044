//! A `no_std` crate that ships generic subcharts, which the UI tests nest.

#![no_std]

extern crate alloc;

mod tool_loop;
mod uploads;

pub use tool_loop::{ToolLoop, Toolset, Transcript, states};
pub use uploads::{Upload, upload::Preparing};
