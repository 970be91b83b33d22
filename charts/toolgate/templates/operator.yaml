{{- $operator := .Values.operator }}
{{- $component := list . "operator" }}
{{- $slack := .Values.slack -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "toolgate.metadata" $component | nindent 2 }}
spec:
  replicas: {{ $operator.replicas }}
  selector:
    matchLabels: {{- include "toolgate.selector" $component | nindent 6 }}
  template:
    {{- include "toolgate.pod" $component | nindent 4 }}
      {{- include "toolgate.spread" $component | nindent 6 }}
      serviceAccountName: toolgate-operator
      containers:
        - name: operator
          command: [toolgate-operator]
          {{- with $operator.extraArgs }}
          args: {{ toJson . }}
          {{- end }}
          ports:
            - {name: admin, containerPort: 9090}
          resources: {{- toYaml $operator.resources | nindent 12 }}
          {{- include "toolgate.container" . | nindent 10 }}
            {{- include "toolgate.env" (dict
              "TOOLGATE_GATEWAY_URL" (include "toolgate.url" .)
              "TOOLGATE_RETENTION" $operator.retention
              "TOOLGATE_GENERATE_REDIS_SECRET" (include "toolgate.generatedRedisSecret" .)
              "SLACK_BOT_TOKEN" (dict "name" $slack.secretName "key" $slack.botTokenKey)
              "SLACK_APP_TOKEN" (dict "name" $slack.secretName "key" $slack.appTokenKey)
              "SLACK_API_URL" $slack.apiUrl
            ) | trim | nindent 12 }}
            {{- with $operator.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with $operator.extraVolumeMounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $operator.extraVolumes }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
