//! The two resources that users see: [`GatePolicy`] and [`ApprovalRequest`].
//!
//! Field comments become the text of `kubectl explain`, so each says what the field means and what
//! leaving it out does. Durations stay strings here: the engine parses them, and can then name the
//! field that is wrong.

#![expect(clippy::duplicated_attributes, reason = "several printer columns have the same type")]

mod approval;
mod editors;
pub mod manifests;
mod policy;
mod reference;

pub use approval::*;
pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
pub use policy::*;

/// The API group of both resources.
pub const GROUP: &str = "toolgate.dev";
/// The `apiVersion` of both resources.
pub const API_VERSION: &str = "toolgate.dev/v1alpha1";
/// A policy may name only Secrets that carry this label with the value `"true"`.
pub const CREDENTIAL_LABEL: &str = "toolgate.dev/credential";

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
