# Every Secret named here lives in the install namespace. An empty name means none.

image:
  # No image is published: build the Dockerfile, push it, and name it here.
  repository: localhost/toolgate
  # By default the chart's appVersion. To pin a digest, write TAG@sha256:DIGEST.
  tag: ""
  pullPolicy: IfNotPresent
# Names of Secrets, for this image and Valkey's.
imagePullSecrets: []

# Serve the policies of only these namespaces, which must exist, and of the install namespace.
# Toolgate then gets no access to the others. Empty means all.
watchNamespaces: []

# Holds keys.json. The operator creates it if it is absent, and an uninstall leaves it.
keysSecret: toolgate-keys

# RUST_LOG, for the gateways and the operator.
logLevel: ""

gateway:
  replicas: 2
  # Replaces `replicas`. It needs the cluster's metrics API.
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 8
    targetCPUUtilization: 70
  # The Service `toolgate`, which agents call.
  service:
    type: ClusterIP
    port: 3000
    annotations: {}
  # The address that policies show in their status, if agents do not use the Service's own name.
  url: ""
  tls:
    # A kubernetes.io/tls Secret for the agents' port. A renewed one loads without a restart.
    secretName: ""
  # How long a stopping pod goes on taking calls, while it is taken out of the Service.
  shutdownDelaySeconds: 5
  # Each pod's volume for its audit log. Kubernetes refuses a change of these after the install.
  storage:
    size: 10Gi
    className: ""
  resources:
    requests: {cpu: 250m, memory: 128Mi}
    limits: {memory: 1Gi}
  # More flags of `toolgate serve`, such as --max-request-size=16MiB.
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # By default, pods prefer different nodes and zones.
  topologySpreadConstraints: []

operator:
  # One leads, and the others stand by.
  replicas: 2
  # How long finished approval requests are kept.
  retention: 24h
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []

# For the pods of all three kinds. Set the ids to null where the platform assigns them.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532

redis:
  # Your own Redis or Valkey, as redis://HOST:PORT or rediss://[USER@]HOST:PORT. Empty runs `valkey`.
  url: ""
  # For the bundled Valkey, the operator generates the Secret toolgate-redis unless one is named.
  passwordSecret: {name: "", key: password}
  # The authority that signed a rediss:// server's certificate, if it is a private one.
  caSecret: {name: "", key: ca.crt}

valkey:
  # Any image with valkey-server and valkey-cli on its PATH.
  image:
    repository: docker.io/valkey/valkey
    tag: 9.1.0
    pullPolicy: IfNotPresent
  # Past this it refuses writes. Keep it under half the memory limit, since saving forks the server.
  maxMemory: 448mb
  storage:
    size: 4Gi
    className: ""
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

risk:
  # The score that holds a call, for policies that set none. By default 0.5 with a model.
  threshold: null
  # The model for policies that name none.
  model:
    url: ""
    name: ""
    apiKeySecret: {name: "", key: token}
    timeoutMs: 10000

audit:
  # How long events are kept, such as 400d. Empty keeps them until the volume is full.
  retention: ""
  segmentSize: 64MiB

# A receiver that gets a copy of each audit event.
events:
  url: ""
  tokenSecret: {name: "", key: token}

# Traces, as OTLP over http/protobuf. Other OTEL_* variables go in gateway.extraEnv.
otel:
  endpoint: ""
  # Its value is OTEL_EXPORTER_OTLP_HEADERS: NAME=VALUE pairs, separated by commas.
  headersSecret: {name: "", key: headers}
  # The share of calls to trace, of those that arrive with no trace of their own. By default all.
  sampleRatio: null

slack:
  # Holds both tokens of the Slack app.
  secretName: ""
  botTokenKey: bot-token
  appTokenKey: app-token
  apiUrl: ""

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may reach the agents' port. Empty means anyone.
  agents: []
  # Peers that may reach the admin ports, which have no authentication. Empty means nobody.
  monitoring:
    - namespaceSelector: {}

monitoring:
  # This and `alerts` need the Prometheus Operator's CRDs.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  # ConfigMaps, for Grafana's dashboard sidecar.
  dashboards:
    enabled: true
    labels:
      grafana_dashboard: "1"
    annotations: {}
