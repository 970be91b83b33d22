//! Audit events, and the hash chain that links them.

mod chain;
mod event;
mod masked;

pub use chain::{Broken, Chain};
pub use event::{ApprovalRecord, Event, Outcome, Subject, Timings};
pub use masked::Masked;
