//! TLS on the agents' port, with a certificate that is read again when it is renewed.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use toolgate_control::disk;

/// Two PEM files.
pub struct Certificate {
    /// The certificate, and then those that lead to its authority.
    pub chain: PathBuf,
    /// Its private key.
    pub key: PathBuf,
}

impl Certificate {
    fn load(&self) -> Result<Arc<ServerConfig>> {
        let chain =
            CertificateDer::pem_file_iter(&self.chain).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let chain = chain.with_context(|| format!("cannot read --tls-cert `{}`", self.chain.display()))?;
        let key = PrivateKeyDer::from_pem_file(&self.key).ok();
        let key = key.with_context(|| {
            format!("--tls-key `{}` holds no private key in PEM form", self.key.display())
        })?;
        #[expect(deprecated, reason = "this takes ring, as the clients do")]
        let config = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key);
        Ok(Arc::new(config.context("--tls-cert and --tls-key do not go together")?))
    }

    /// The settings of this moment. A renewal that cannot be used leaves the last good ones.
    pub(crate) fn follow(self) -> Result<Arc<ArcSwap<ServerConfig>>> {
        let stamps = |files: &Self| [disk::stamp(&files.chain), disk::stamp(&files.key)];
        let (mut seen, current) = (stamps(&self), Arc::new(ArcSwap::new(self.load()?)));
        let renewed = current.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                if std::mem::replace(&mut seen, stamps(&self)) != seen {
                    match self.load() {
                        Ok(config) => renewed.store(config),
                        Err(error) => tracing::warn!("{error:#} (the last good certificate stays)"),
                    }
                }
            }
        });
        Ok(current)
    }
}
