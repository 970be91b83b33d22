//! How the stores of approvals, pins and suspensions fail, in a cluster or in a folder.

use std::io;
use std::time::Duration;

use crate::cluster;

/// A held call must not hang on an API server that does.
const PATIENCE: Duration = Duration::from_secs(10);

/// Why a store did not do something.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Someone else created, changed or deleted the object first.
    #[error("the object has changed in the meantime; look at it again")]
    Conflict,
    /// The store would not.
    #[error("{0}")]
    Refused(String),
    /// The store could not.
    #[error("{0}")]
    Unavailable(String),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Unavailable(format!("cannot use the data folder: {error}"))
    }
}

pub(crate) async fn attempt<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    let late =
        |_| Error::Unavailable(format!("the API server did not answer within {} s", PATIENCE.as_secs()));
    tokio::time::timeout(PATIENCE, request).await.map_err(late)?.map_err(|error| match &error {
        kube::Error::Api(status)
            if status.code == 409
                || status.code == 404
                    && ["approvalrequests", "configmaps"]
                        .iter()
                        .any(|kind| status.message.starts_with(kind)) =>
        {
            Error::Conflict
        }
        kube::Error::Api(status) if status.code == 404 => {
            Error::Unavailable(format!("{}; is Toolgate installed in this cluster?", status.message.trim()))
        }
        kube::Error::Api(status) if status.is_forbidden() || status.is_invalid() => {
            Error::Refused(status.message.clone())
        }
        _ => Error::Unavailable(cluster::describe(&error)),
    })
}
