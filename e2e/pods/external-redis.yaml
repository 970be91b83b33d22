# A server that takes only TLS and a password, both from the Secret `redis`.
apiVersion: v1
kind: Pod
metadata:
  name: redis
  labels: {app: redis}
spec:
  securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: redis
      image: VALKEY_IMAGE
      command: [valkey-server, --port, "0", --tls-port, "6379", --tls-auth-clients, "no", --save, "",
        --tls-cert-file, /redis/tls.crt, --tls-key-file, /redis/tls.key, --requirepass, $(REDISCLI_AUTH)]
      env: [{name: REDISCLI_AUTH, valueFrom: {secretKeyRef: {name: redis, key: password}}}]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts: [{name: redis, mountPath: /redis}]
  volumes: [{name: redis, secret: {secretName: redis}}]
---
apiVersion: v1
kind: Service
metadata: {name: redis}
spec:
  selector: {app: redis}
  ports: [{port: 6379}]
