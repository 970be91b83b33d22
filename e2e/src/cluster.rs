//! A real control plane of its own: etcd and kube-apiserver, with our manifests applied.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::configure;
use crate::{Gateway, Output, Process, binary, eventually, free_port, run, until};

pub const INSTALL_NAMESPACE: &str = "toolgate-system";

const OPERATOR: &str = "system:serviceaccount:toolgate-system:operator";

/// Each is its own token. The operator and the gateways have only the roles that we ship.
const USERS: [&str; 7] = ["admin", "operator", "gateway", "approver", "finance", "editor", "stranger"];

pub struct Cluster {
    pub api_server: Process,
    flags: String,
    _etcd: Process,
    folder: TempDir,
    url: String,
}

impl Cluster {
    pub async fn start() -> Self {
        Self::start_with(false).await
    }

    /// With `stamping`, the cluster has MutatingAdmissionPolicy, and signs tokens with ECDSA instead of RSA.
    pub async fn start_with(stamping: bool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (store, peer, port) = (
            format!("http://127.0.0.1:{}", free_port()),
            format!("http://127.0.0.1:{}", free_port()),
            free_port(),
        );
        let etcd = Process::start(Command::new("etcd").current_dir(&folder).args([
            format!("--listen-client-urls={store}"),
            format!("--advertise-client-urls={store}"),
            format!("--listen-peer-urls={peer}"),
        ]));
        let tokens = USERS.map(|user| {
            let name = if user == "operator" { OPERATOR } else { user };
            format!("{user},{name},{user}{}\n", if user == "admin" { ",system:masters" } else { "" })
        });
        std::fs::write(folder.path().join("tokens.csv"), tokens.concat()).unwrap();
        let ecdsa = rcgen::KeyPair::generate().unwrap();
        std::fs::write(folder.path().join("ecdsa.key"), ecdsa.serialize_pem() + &ecdsa.public_key_pem())
            .unwrap();
        let signing_key = if stamping { "ecdsa.key" } else { "certs/apiserver.key" };
        let flags = format!(
            "--etcd-servers={store} --secure-port={port} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
             --endpoint-reconciler-type=none --cert-dir=certs --token-auth-file=tokens.csv --authorization-mode=RBAC \
             --service-cluster-ip-range=10.96.0.0/24 --service-account-issuer=https://kubernetes.default.svc \
             --service-account-key-file={signing_key} --service-account-signing-key-file={signing_key} \
             --feature-gates=MutatingAdmissionPolicy={stamping} --runtime-config=admissionregistration.k8s.io/v1beta1={stamping}"
        );
        let api_server = start_api_server(&folder, &flags);
        let cluster =
            Self { api_server, flags, _etcd: etcd, folder, url: format!("https://127.0.0.1:{port}") };
        api_server_is_up(&cluster).await;
        cluster.install(stamping).await;
        cluster
    }

    /// Kills the API server, and starts another on the same data.
    pub async fn restart_api_server(&mut self) {
        self.api_server.signal("KILL");
        self.api_server.exit().await;
        self.api_server = start_api_server(&self.folder, &self.flags);
        api_server_is_up(self).await;
    }

    async fn install(&self, stamping: bool) {
        let manifests = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crds/manifests");
        self.admin(&format!("apply --recursive={stamping} -f {}", manifests.display()));
        let role = |name: &str, rules: Value| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules});
        let rule = |verbs: &[&str], names: &[&str]| json!({"apiGroups": ["toolgate.dev"], "resources": ["approvalrequests"], "verbs": verbs, "resourceNames": names});
        let edit = rule(&["get", "list", "watch", "patch"], &[]);
        let binding = |role: &str, user: &str, namespace: Option<&str>| {
            json!({
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": if namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" },
                "metadata": {"name": role, "namespace": namespace},
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
                "subjects": [{"kind": "User", "name": user}],
            })
        };
        let items = [
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": INSTALL_NAMESPACE}}),
            role("editor", json!([edit])),
            role("finance", json!([edit, rule(&["approve"], &["finance"])])),
            binding("editor", "editor", None),
            binding("finance", "finance", None),
            binding("toolgate-approver", "approver", None),
            binding("toolgate-gateway-auth", "gateway", None),
            binding("toolgate-operator", OPERATOR, None),
            binding("toolgate-gateway", "gateway", None),
            binding("toolgate-operator-install", OPERATOR, Some(INSTALL_NAMESPACE)),
            binding("toolgate-gateway-install", "gateway", Some(INSTALL_NAMESPACE)),
        ];
        self.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string());
        // Admission policies take effect a moment after they are stored.
        let misspelt = crate::policy("probe", "protocol: HTTP, url: 'http://localhost'", "probe: true");
        until("the admission policies", async || {
            self.kubectl("admin", &["apply", "--dry-run=server", "-f-"], &misspelt)
                .stderr
                .contains("unknown field `probe`")
        })
        .await;
    }

    pub fn kubeconfig(&self, token: &str) -> PathBuf {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority": self.folder.path().join("certs/apiserver.crt")}}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        let path = self
            .folder
            .path()
            .join(format!("kubeconfig-{}", token.chars().rev().take(16).collect::<String>()));
        if !path.exists() {
            std::fs::write(&path, config.to_string()).unwrap();
        }
        path
    }

    /// `kubectl`, with our plugin on its path.
    pub fn command(&self, token: &str) -> Command {
        let path = format!(
            "{}:{}",
            binary("kubectl-approve").parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        );
        let mut command = Command::new("kubectl");
        command
            .env("KUBECONFIG", self.kubeconfig(token))
            .env("KUBECACHEDIR", self.folder.path().join("cache"))
            .env("PATH", path);
        command
    }

    pub fn kubectl(&self, token: &str, arguments: &[&str], input: &str) -> Output {
        run(self.command(token).args(arguments), input)
    }

    #[track_caller]
    pub fn admin(&self, arguments: &str) -> String {
        self.kubectl("admin", &arguments.split(' ').collect::<Vec<_>>(), "").success()
    }

    #[track_caller]
    pub fn apply(&self, manifests: &str) {
        self.kubectl("admin", &["apply", "-f-"], manifests).success();
    }

    /// Applies policies, and waits until every gateway runs them.
    pub fn serve(&self, manifests: &str) {
        self.apply(manifests);
        self.admin("wait gatepolicies --all -A --for=condition=Ready --timeout=60s");
    }

    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.admin(&format!("get {what} -o json"))).unwrap()
    }

    /// Patches an ApprovalRequest's spec as this user.
    pub fn patch(&self, token: &str, request: &str, spec: Value) -> Output {
        self.kubectl(
            token,
            &[
                "patch",
                "approvalrequest",
                request,
                "--type",
                "merge",
                "-p",
                &json!({"spec": spec}).to_string(),
            ],
            "",
        )
    }

    #[track_caller]
    pub fn approve(&self, request: &str) {
        self.patch("approver", request, json!({"decision": "Approved", "decidedBy": "approver"})).success();
    }

    /// The names of the pending requests that a gateway has finished making, once there are this many.
    pub async fn pending(&self, count: usize) -> Vec<String> {
        eventually("held calls", async || {
            let listed = self.get("approvalrequests --field-selector status.phase=Pending");
            let open = listed["items"]
                .as_array()?
                .iter()
                .filter(|item| item["status"]["binding"].is_string() && item["spec"]["decision"].is_null());
            Some(open.map(|item| item["metadata"]["name"].as_str().unwrap().to_owned()).collect::<Vec<_>>())
                .filter(|names| names.len() == count)
        })
        .await
    }

    /// The request, once it is in this phase.
    pub async fn phase(&self, request: &str, phase: &str) -> Value {
        let ask = async || {
            Some(self.get(&format!("approvalrequest {request}")))
                .filter(|found| found["status"]["phase"] == phase)
        };
        eventually(&format!("{request} to be {phase}"), ask).await
    }

    pub async fn operator(&self, flags: &[&str]) -> Process {
        let operator = self.standby(flags).await;
        operator.logged("watching").await;
        operator
    }

    /// An operator that may or may not become the leader.
    pub async fn standby(&self, flags: &[&str]) -> Process {
        let mut command = Command::new(binary("toolgate-operator"));
        command
            .env("KUBECONFIG", self.kubeconfig("operator"))
            // A successor of the same name need not wait for the Lease to lapse.
            .env("POD_NAME", "operator")
            .args(["--namespace", INSTALL_NAMESPACE, "--admin", "127.0.0.1:0"]);
        let operator = Process::start(configure(&mut command, flags));
        operator.logged("standing for leader").await;
        operator
    }

    pub async fn gateway(&self, flags: &[&str]) -> Gateway {
        self.gateway_in(&self.folder.path().join(format!("gateway-{:08x}", rand::random::<u32>())), flags)
            .await
    }

    pub async fn gateway_in(&self, data: &Path, flags: &[&str]) -> Gateway {
        let mut command = Gateway::command(data);
        command.env("KUBECONFIG", self.kubeconfig("gateway")).args([
            "--cluster",
            "--namespace",
            INSTALL_NAMESPACE,
        ]);
        Gateway::start(configure(&mut command, flags), data).await
    }

    /// How many requests the API server has counted whose labels hold all of `labels`.
    pub fn requests(&self, labels: &[&str]) -> u64 {
        let metrics = self.admin("get --raw /metrics");
        let counted = metrics.lines().filter(|line| {
            line.starts_with("apiserver_request_total") && labels.iter().all(|label| line.contains(label))
        });
        counted.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }
}

fn start_api_server(folder: &TempDir, flags: &str) -> Process {
    Process::start(Command::new("kube-apiserver").current_dir(folder).args(flags.split(' ')))
}

async fn api_server_is_up(cluster: &Cluster) {
    cluster.api_server.logged("Serving securely").await;
    until("the API server", async || cluster.kubectl("admin", &["get", "--raw", "/readyz"], "").succeeded)
        .await;
}
