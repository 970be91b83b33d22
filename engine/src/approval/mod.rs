//! Held calls: what a reviewer is shown, how a request moves through its phases, and the standing
//! grants that an approval can leave behind.

mod grant;
mod held;
pub mod lifecycle;
mod review;

pub use grant::Grant;
pub use held::{Held, MAX_REVIEWED_BYTES, SealedRequest, binding, covers, fingerprint, is_authentic};
pub use review::Review;

#[cfg(test)]
mod tests;
