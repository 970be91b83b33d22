{{- if not .Values.redis.url }}
{{- $valkey := .Values.valkey }}
{{- $component := list . "valkey" -}}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "toolgate.metadata" $component | nindent 2 }}
spec:
  replicas: 1
  serviceName: toolgate-valkey
  {{- /* Otherwise a pod that never became ready would not be replaced by an upgrade. */}}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "toolgate.selector" $component | nindent 6 }}
  template:
    {{- include "toolgate.pod" $component | nindent 4 }}
      automountServiceAccountToken: false
      containers:
        - name: valkey
          image: "{{ $valkey.image.repository }}:{{ $valkey.image.tag }}"
          imagePullPolicy: {{ $valkey.image.pullPolicy }}
          command: [valkey-server]
          args: [
            --requirepass, $(REDISCLI_AUTH),
            --dir, /data,
            --appendonly, "yes",
            --save, "",
            --maxmemory, {{ $valkey.maxMemory }},
            --maxmemory-policy, noeviction
          ]
          env:
            {{- /* The name under which the probe's valkey-cli looks for the password. */}}
            - name: REDISCLI_AUTH
              valueFrom: {secretKeyRef: {{ include "toolgate.redisPassword" . }}}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec: {command: [valkey-cli, -e, ping]}
            periodSeconds: 3
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: redis}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml $valkey.resources | nindent 12 }}
          {{- include "toolgate.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
  {{- include "toolgate.dataClaim" $valkey.storage | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "toolgate.metadata" $component | nindent 2 }}
spec:
  selector: {{- include "toolgate.selector" $component | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
{{- end }}
