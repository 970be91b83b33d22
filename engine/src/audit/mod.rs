//! Audit events, and the hash chain that links them.

mod chain;
mod checkpoint;
mod event;
mod masked;
mod record;

pub use chain::{Broken, Chain};
pub use checkpoint::{Checkpoint, Place};
pub use event::{ApprovalRecord, Event, Outcome, Subject, Timings};
pub use masked::Masked;
pub use record::{Record, RecordedCall};
