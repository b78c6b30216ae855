apiVersion: v1
kind: ConfigMap
metadata: {{- include "mcpgate.metadata" . | nindent 2 }}
data:
  mcpgate.toml: | {{- include "mcpgate.config" . | trim | nindent 4 }}
  {{- with .Values.files }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
