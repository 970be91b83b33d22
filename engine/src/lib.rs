//! Every decision that Toolgate makes, as synchronous functions with no I/O, clock or randomness.
//!
//! A [`policy::Policy`] is compiled once. A door turns a wire message into a [`call::Call`] that
//! borrows from it. Each check then adds what it finds to one [`verdict::Findings`], so the order
//! of checks never changes the outcome. The gateway supplies the time and the shared state.

pub mod approval;
pub mod audit;
pub mod call;
pub mod flow;
pub mod json;
pub mod keys;
pub mod limits;
pub mod loops;
pub mod model;
pub mod packed;
pub mod pins;
pub mod policy;
pub mod replay;
pub mod risk;
pub mod rules;
pub mod scan;
pub mod suspension;
pub mod text;
pub mod verdict;

#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod testing;
