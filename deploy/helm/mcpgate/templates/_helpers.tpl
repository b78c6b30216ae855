{{/* Short enough to take "-metrics" within 63 characters. */}}
{{- define "mcpgate.name" -}}
{{ ternary .Release.Name (printf "%s-mcpgate" .Release.Name) (contains "mcpgate" .Release.Name) | trunc 55 | trimSuffix "-" }}
{{- end }}

{{- define "mcpgate.selector" -}}
app.kubernetes.io/name: mcpgate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "mcpgate.metadata" -}}
name: {{ include "mcpgate.name" . }}
labels: {{- include "mcpgate.selector" . | nindent 2 }}
{{- end }}

{{/* No table headers, so that `config` can begin with top-level keys. */}}
{{- define "mcpgate.config" -}}
public_url = {{ required "publicUrl is required" .Values.publicUrl | quote }}
listen = "0.0.0.0:8080"
metrics = { listen = "0.0.0.0:9090" }
data_dir = "/var/lib/mcpgate/data"
drain_delay = "{{ int .Values.drainDelay }}s"
drain_timeout = "{{ int .Values.drainTimeout }}s"
{{- if .Values.database }}
database = { env = "DATABASE_URL" }
{{- end }}
{{- if .Values.redis }}
redis = { env = "REDIS_URL" }
{{- end }}
{{- with .Values.secretKeys }}
secret_keys = [{{ range $n, $_ := . }}{{ if $n }}, {{ end }}{ env = "MCPGATE_KEY_{{ $n }}" }{{ end }}]
{{- end }}

{{ required "config is required, with at least one [servers.NAME]" .Values.config }}
{{- end }}
