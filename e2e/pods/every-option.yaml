# Turns on every part of the chart that needs no other CRD.
imagePullSecrets: [registry]
watchNamespaces: [default]
logLevel: debug
gateway:
  autoscaling: {enabled: true}
  service: {type: LoadBalancer, port: 443, annotations: {example.com/internal: "true"}}
  url: https://toolgate.example.com
  tls: {secretName: tls}
  storage: {className: fast}
  extraArgs: [--max-request-size=16MiB]
  extraEnv: [{name: SSL_CERT_DIR, value: /roots}]
  extraVolumes: [{name: roots, configMap: {name: roots}}]
  extraVolumeMounts: [{name: roots, mountPath: /roots}]
  podLabels: {team: platform}
  podAnnotations: {example.com/note: "1"}
  priorityClassName: high
  nodeSelector: {pool: system}
  tolerations: [{key: system, operator: Exists}]
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {team: platform}}}
  topologySpreadConstraints:
    - {topologyKey: rack, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {team: platform}}}
operator:
  extraArgs: [--retention=48h]
  extraEnv: [{name: SSL_CERT_DIR, value: /roots}]
  extraVolumes: [{name: roots, configMap: {name: roots}}]
  extraVolumeMounts: [{name: roots, mountPath: /roots}]
podSecurityContext: {runAsUser: 1000660000, runAsGroup: null, fsGroup: null}
redis:
  passwordSecret: {name: redis}
risk:
  threshold: 0
  model: {url: "https://model.example.com/v1", name: small, apiKeySecret: {name: model}, timeoutMs: 2000000}
audit: {retention: 400d}
events: {url: "https://events.example.com", tokenSecret: {name: events}}
otel: {endpoint: "http://collector:4318", headersSecret: {name: otel}, sampleRatio: 0.1}
slack: {secretName: slack, apiUrl: "https://slack.example.com/api"}
networkPolicy:
  agents: [{namespaceSelector: {matchLabels: {agents: "true"}}}]
  monitoring: []
