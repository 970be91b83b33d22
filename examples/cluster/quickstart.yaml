# A sample API, a policy that guards it, and a pod to call it from as an agent would.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: Secret
metadata:
  name: orders
  namespace: shop
  labels: {toolgate.dev/credential: "true"} # policies may use only Secrets with this label
stringData: {key: sample-orders-key}
---
apiVersion: toolgate.dev/v1alpha1
kind: GatePolicy
metadata: {name: orders, namespace: shop}
spec:
  upstream:
    protocol: HTTP
    url: http://orders.shop.svc:8080/cgi-bin/api
    auth:
      header: {name: X-API-Key, secretRef: {name: orders, key: key}}
  agents:
    - serviceAccount: agent
  rules:
    - {name: read, methods: [GET]}
    - {name: refunds, methods: [POST], paths: [/refunds], requireApproval: true}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: agent, namespace: shop}
automountServiceAccountToken: false
---
# The agent has no key to the API, only a token that says who it is. The kubelet renews the file, so
# a real agent reads it again for each call.
apiVersion: v1
kind: Pod
metadata:
  name: agent
  namespace: shop
  labels: {app: agent}
spec:
  serviceAccountName: agent
  terminationGracePeriodSeconds: 1
  securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: agent
      image: docker.io/curlimages/curl:8.11.1
      command: [sleep, infinity]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts: [{name: token, mountPath: /var/run/toolgate}]
  volumes:
    - name: token
      projected:
        sources: [{serviceAccountToken: {audience: toolgate, path: token, expirationSeconds: 3600}}]
---
# The rest is the sample API. It answers anything that carries its key.
apiVersion: v1
kind: ConfigMap
metadata: {name: orders, namespace: shop}
data:
  health: ok
  api: |
    #!/bin/sh
    head -c "${CONTENT_LENGTH:-0}" >/dev/null
    if [ "$HTTP_X_API_KEY" = "$API_KEY" ]; then
      printf 'Content-Type: application/json\r\n\r\n{"done": "%s %s"}\n' "$REQUEST_METHOD" "$PATH_INFO"
    else
      printf 'Status: 401 Unauthorized\r\n\r\nwrong key\n'
    fi
---
apiVersion: v1
kind: Pod
metadata:
  name: orders
  namespace: shop
  labels: {app: orders}
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: orders
      image: docker.io/library/busybox:1.37
      command: [httpd, -f, -p, "8080", -h, /www]
      env: [{name: API_KEY, valueFrom: {secretKeyRef: {name: orders, key: key}}}]
      readinessProbe: {httpGet: {path: /health, port: 8080}, periodSeconds: 2, timeoutSeconds: 5}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts: [{name: www, mountPath: /www}]
  volumes:
    - name: www
      configMap:
        name: orders
        items: [{key: health, path: health}, {key: api, path: cgi-bin/api, mode: 0555}]
---
apiVersion: v1
kind: Service
metadata: {name: orders, namespace: shop}
spec:
  selector: {app: orders}
  ports: [{port: 8080}]
