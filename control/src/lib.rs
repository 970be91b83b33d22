//! What the two ways of running share: manifests, keys, the approval store and telemetry.
//!
//! A cluster keeps things in the Kubernetes API and standalone keeps them in files. Only the reading
//! and writing differ; what is done with them is written once, here or in the engine.

pub mod admin;
pub mod approvals;
pub mod audit;
pub mod cluster;
pub mod disk;
pub mod files;
pub mod keys;
pub mod pool;
pub mod process;
pub mod report;
pub mod shelf;
pub mod store;
pub mod telemetry;
