{{- if .Values.serviceMonitor.enabled -}}
# A Service of its own, so that a load balancer never publishes the metrics.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "mcpgate.name" . }}-metrics
  labels: {{- include "mcpgate.selector" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "mcpgate.selector" . | nindent 4 }}
  ports:
    - { name: metrics, port: 9090, targetPort: metrics }
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "mcpgate.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # The alert rules expect job="mcpgate".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "mcpgate.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
{{- end }}
