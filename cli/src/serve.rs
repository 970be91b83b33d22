//! `toolgate serve`.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{ArgGroup, Args};
use toolgate_control::cluster::Installation;
use toolgate_control::files::GivenSecret;
use toolgate_control::process;
use toolgate_control::telemetry::Telemetry;
use toolgate_crds::SecretRef;
use toolgate_engine::policy::duration;
use toolgate_gateway::Limits;
use toolgate_gateway::model::Defaults;
use toolgate_gateway::run::{AuditSettings, Certificate, Cluster, Options, Receiver, Standalone};
use toolgate_gateway::state::RedisOptions;

use crate::console::Console;
use crate::model::ModelFlags;

/// Where `serve` keeps its data, and `approve` looks for it, unless they are told otherwise.
pub const DATA_DIR: &str = "toolgate-data";

/// Run the gateway
#[derive(Args)]
#[command(group = ArgGroup::new("source").required(true).args(["policy", "cluster"]))]
#[command(
    after_help = "Example:\n  toolgate serve --policy policy.yaml --secret stripe/token=env:STRIPE_KEY"
)]
pub struct Serve {
    /// A manifest, or a folder of them; reloaded when it changes
    #[arg(long, value_name = "PATH")]
    policy: Option<PathBuf>,
    /// Serve the policies that the operator publishes
    #[arg(long)]
    cluster: bool,
    /// The address for agents [default: 127.0.0.1:3000, or 0.0.0.0:3000 with --cluster]
    #[arg(long, value_name = "ADDR", env = "TOOLGATE_LISTEN", value_parser = address)]
    listen: Option<SocketAddr>,
    /// The address for /metrics, /healthz and /readyz [default: 127.0.0.1:9090, or 0.0.0.0:9090 with --cluster]
    #[arg(long, value_name = "ADDR", env = "TOOLGATE_ADMIN", value_parser = address)]
    admin: Option<SocketAddr>,
    /// Where the audit log goes, and standalone also the keys and approvals
    #[arg(long, value_name = "DIR", env = "TOOLGATE_DATA_DIR", default_value = DATA_DIR)]
    data_dir: PathBuf,
    /// The Redis or Valkey that replicas share, as redis://… or rediss://…
    #[arg(long, value_name = "URL", env = "TOOLGATE_REDIS_URL", hide_env_values = true)]
    redis: Option<String>,
    /// Its password; prefer the variable, which process lists do not show
    #[arg(
        long,
        value_name = "PASSWORD",
        env = "TOOLGATE_REDIS_PASSWORD",
        hide_env_values = true,
        requires = "redis"
    )]
    redis_password: Option<String>,
    /// A PEM file of the authorities to trust for rediss://
    #[arg(long, value_name = "FILE", env = "TOOLGATE_REDIS_CA", requires = "redis")]
    redis_ca: Option<PathBuf>,
    /// Serve agents over TLS, with this PEM certificate chain; read again when it changes
    #[arg(long, value_name = "FILE", env = "TOOLGATE_TLS_CERT", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, value_name = "FILE", env = "TOOLGATE_TLS_KEY", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// How long to go on serving after SIGTERM, while load balancers turn away
    #[arg(long, value_name = "DURATION", env = "TOOLGATE_SHUTDOWN_DELAY", default_value = "0s", value_parser = humantime::parse_duration)]
    shutdown_delay: Duration,
    /// A Secret's key, taken from an environment variable; may be repeated
    #[arg(long, value_name = "NAME/KEY=env:VAR", conflicts_with = "cluster")]
    secret: Vec<String>,
    /// Standalone, how long finished approval requests are kept
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = duration)]
    retention: Duration,
    /// A web origin that may use the MCP door, beside loopback ones; may be repeated
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// The largest request body
    #[arg(long, value_name = "SIZE", default_value_t = size(Limits::default().request_bytes), value_parser = bounded_size, help_heading = "Limits")]
    max_request_size: ByteSize,
    /// The largest result
    #[arg(long, value_name = "SIZE", default_value_t = size(Limits::default().result_bytes), value_parser = bounded_size, help_heading = "Limits")]
    max_result_size: ByteSize,
    /// How much of one agent's results is stored in a day, for idempotency keys and approvals
    #[arg(long, value_name = "SIZE", default_value_t = size(Limits::default().stored_bytes), help_heading = "Limits")]
    max_stored_size: ByteSize,
    /// The deepest JSON in a request, up to 512
    #[arg(long, value_name = "N", default_value_t = Limits::default().json_depth as u16, value_parser = clap::value_parser!(u16).range(3..=512), help_heading = "Limits")]
    max_json_depth: u16,
    /// What all calls in flight may hold in memory; an agent or a policy gets half, a pair of them 3/8
    #[arg(long, value_name = "SIZE", env = "TOOLGATE_MAX_BUFFERED_SIZE", default_value_t = size(Limits::default().buffered_bytes), help_heading = "Limits")]
    max_buffered_size: ByteSize,
    /// How many connections agents may have open
    #[arg(long, value_name = "N", default_value_t = Limits::default().connections, help_heading = "Limits")]
    max_connections: usize,
    /// The size at which a segment of the log is finished and compressed
    #[arg(long, value_name = "SIZE", env = "TOOLGATE_AUDIT_SEGMENT_SIZE", default_value_t = ByteSize(AuditSettings::default().segment_bytes), help_heading = "Audit")]
    audit_segment_size: ByteSize,
    /// Delete segments that are older than this, such as 400d [default: keep them]
    #[arg(long, value_name = "DURATION", env = "TOOLGATE_AUDIT_RETENTION", value_parser = crate::audit::age, help_heading = "Audit")]
    audit_retention: Option<Duration>,
    /// Also POST events there, in batches, each a JSON array
    #[arg(
        long,
        value_name = "URL",
        env = "TOOLGATE_EVENTS_URL",
        hide_env_values = true,
        help_heading = "Audit"
    )]
    events_url: Option<String>,
    /// A bearer token for it, or a whole Authorization value
    #[arg(
        long,
        value_name = "TOKEN",
        env = "TOOLGATE_EVENTS_TOKEN",
        hide_env_values = true,
        requires = "events_url",
        help_heading = "Audit"
    )]
    events_token: Option<String>,
    /// The risk score that holds a call, for every policy that sets none [default: 0.5 with a model]
    #[arg(long, value_name = "SCORE", env = "RISK_THRESHOLD", value_parser = fraction, allow_negative_numbers = true, help_heading = "Model")]
    risk_threshold: Option<f64>,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    installation: Installation,
}

fn size(bytes: usize) -> ByteSize {
    ByteSize(bytes as u64)
}

fn bounded_size(text: &str) -> Result<ByteSize, &'static str> {
    text.parse()
        .ok()
        .filter(|size| *size <= ByteSize::gib(1))
        .ok_or("write a size of up to 1GiB, such as `8MiB`")
}

pub(crate) fn fraction(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|score| (0.0..=1.0).contains(score)).ok_or("write a number from 0 to 1")
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let resolved = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    resolved.ok_or("write a host and a port, such as `127.0.0.1:3000`")
}

/// Parsed here and not by clap, whose error would show a value that was passed by mistake.
pub(crate) fn given_secret(text: &str) -> anyhow::Result<GivenSecret> {
    let parts = text
        .split_once("=env:")
        .and_then(|(reference, variable)| Some((reference.split_once('/')?, variable)));
    let ((name, key), variable) = parts.ok_or_else(|| {
        anyhow::anyhow!("--secret takes NAME/KEY=env:VAR, as in `stripe/token=env:STRIPE_KEY`")
    })?;
    let value = std::env::var(variable).map_err(|_| {
        anyhow::anyhow!("--secret {name}/{key} names an environment variable that is not set; export it")
    })?;
    Ok(GivenSecret { reference: SecretRef { name: name.into(), key: key.into() }, value })
}

impl Serve {
    /// Serves until Ctrl-C or SIGTERM.
    pub async fn run(self) -> anyhow::Result<()> {
        let telemetry = Telemetry::start(self.cluster, "info")?;
        let receiver =
            self.events_url.map(|url| Receiver::new(&url, self.events_token.as_deref())).transpose();
        let receiver = receiver.map_err(|cause| anyhow::anyhow!("--events-url cannot be used: {cause}"))?;
        let least = ByteSize(3 * (self.max_request_size + self.max_result_size).0);
        anyhow::ensure!(
            self.max_buffered_size >= least,
            "the largest request and result need a --max-buffered-size of {least}; raise it, or lower them"
        );
        let console = Console::standalone(&self.data_dir);
        let host = if self.cluster { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST };
        let options = Options {
            listen: self.listen.unwrap_or((host, 3000).into()),
            admin: self.admin.unwrap_or((host, 9090).into()),
            data: self.data_dir,
            redis: self.redis.map(|url| RedisOptions {
                url,
                password: self.redis_password,
                ca: self.redis_ca,
            }),
            certificate: self.tls_cert.zip(self.tls_key).map(|(chain, key)| Certificate { chain, key }),
            audit: AuditSettings {
                segment_bytes: self.audit_segment_size.0.max(1),
                retention: self.audit_retention,
                receiver,
            },
            shutdown_delay: self.shutdown_delay,
            origins: self.allow_origin,
            defaults: Defaults { model: self.model.settings()?, threshold: self.risk_threshold },
            limits: Limits {
                request_bytes: self.max_request_size.0 as usize,
                result_bytes: self.max_result_size.0 as usize,
                stored_bytes: self.max_stored_size.0 as usize,
                buffered_bytes: self.max_buffered_size.0 as usize,
                connections: self.max_connections,
                json_depth: self.max_json_depth.into(),
            },
        };
        let secrets = self.secret.iter().map(|text| given_secret(text)).collect::<Result<_, _>>()?;
        let start = async {
            match self.policy {
                Some(policy) => {
                    let standalone =
                        Standalone { policy, secrets, retention: self.retention, console: console.router() };
                    standalone.start(options).await.inspect(|running| console.open(running.admin.address))
                }
                None => Cluster(self.installation).start(options).await,
            }
        };
        let mut termination = std::pin::pin!(process::termination());
        let running = tokio::select! {
            biased;
            terminated = &mut termination => return Ok(terminated?),
            running = start => running?,
        };
        termination.await?;
        let stopped = running.stop().await;
        telemetry.stop().await;
        stopped
    }
}
