{{- $gateway := .Values.gateway }}
{{- $component := list . "gateway" }}
{{- $tls := $gateway.tls.secretName }}
{{- $redisCa := .Values.redis.caSecret }}
{{- if and $redisCa.name (not (hasPrefix "rediss://" .Values.redis.url)) }}
{{- fail "redis.caSecret needs a redis.url that starts with rediss://" }}
{{- end -}}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "toolgate.metadata" $component | nindent 2 }}
spec:
  {{- if not $gateway.autoscaling.enabled }}
  replicas: {{ $gateway.replicas }}
  {{- end }}
  serviceName: toolgate-gateway
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "toolgate.selector" $component | nindent 6 }}
  template:
    {{- include "toolgate.pod" $component | nindent 4 }}
      {{- include "toolgate.spread" $component | nindent 6 }}
      serviceAccountName: toolgate-gateway
      {{- /* After the delay, a gateway drains for up to 28 s. */}}
      terminationGracePeriodSeconds: {{ add $gateway.shutdownDelaySeconds 30 }}
      containers:
        - name: gateway
          command: [toolgate, serve, --cluster]
          {{- with $gateway.extraArgs }}
          args: {{ toJson . }}
          {{- end }}
          ports:
            - {name: agents, containerPort: 3000}
            - {name: admin, containerPort: 9090}
          resources: {{- toYaml $gateway.resources | nindent 12 }}
          {{- include "toolgate.container" . | nindent 10 }}
            {{- include "toolgate.env" (dict
              "TOOLGATE_DATA_DIR" "/data"
              "TOOLGATE_SHUTDOWN_DELAY" (printf "%ds" (int $gateway.shutdownDelaySeconds))
              "TOOLGATE_TLS_CERT" (and $tls "/etc/toolgate/tls/tls.crt")
              "TOOLGATE_TLS_KEY" (and $tls "/etc/toolgate/tls/tls.key")
              "TOOLGATE_REDIS_URL" (.Values.redis.url | default (printf "redis://toolgate-valkey.%s.svc:6379" .Release.Namespace))
              "TOOLGATE_REDIS_PASSWORD" (include "toolgate.redisPassword" . | fromJson)
              "TOOLGATE_REDIS_CA" (and $redisCa.name "/etc/toolgate/redis/ca.crt")
              "TOOLGATE_AUDIT_RETENTION" .Values.audit.retention
              "TOOLGATE_AUDIT_SEGMENT_SIZE" .Values.audit.segmentSize
              "TOOLGATE_EVENTS_URL" .Values.events.url
              "TOOLGATE_EVENTS_TOKEN" .Values.events.tokenSecret
              "RISK_THRESHOLD" .Values.risk.threshold
              "LLM_BASE_URL" .Values.risk.model.url
              "LLM_MODEL" .Values.risk.model.name
              "LLM_API_KEY" .Values.risk.model.apiKeySecret
              "LLM_TIMEOUT_MS" (and .Values.risk.model.url (int64 .Values.risk.model.timeoutMs))
              "OTEL_EXPORTER_OTLP_ENDPOINT" .Values.otel.endpoint
              "OTEL_EXPORTER_OTLP_HEADERS" .Values.otel.headersSecret
              "OTEL_TRACES_SAMPLER" (kindIs "invalid" .Values.otel.sampleRatio | ternary "" "parentbased_traceidratio")
              "OTEL_TRACES_SAMPLER_ARG" .Values.otel.sampleRatio
            ) | trim | nindent 12 }}
            {{- with $gateway.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          volumeMounts:
            - {name: data, mountPath: /data}
            {{- if $tls }}
            - {name: tls, mountPath: /etc/toolgate/tls, readOnly: true}
            {{- end }}
            {{- if $redisCa.name }}
            - {name: redis-ca, mountPath: /etc/toolgate/redis, readOnly: true}
            {{- end }}
            {{- with $gateway.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      {{- if or $tls $redisCa.name $gateway.extraVolumes }}
      volumes:
        {{- if $tls }}
        - name: tls
          secret: {secretName: {{ quote $tls }}}
        {{- end }}
        {{- if $redisCa.name }}
        - name: redis-ca
          secret:
            secretName: {{ quote $redisCa.name }}
            items: [{key: {{ quote $redisCa.key }}, path: ca.crt}]
        {{- end }}
        {{- with $gateway.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
  {{- include "toolgate.dataClaim" $gateway.storage | nindent 2 }}
{{- if $gateway.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "toolgate.metadata" $component | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: toolgate-gateway}
  minReplicas: {{ $gateway.autoscaling.minReplicas }}
  maxReplicas: {{ $gateway.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $gateway.autoscaling.targetCPUUtilization }}}
{{- end }}
