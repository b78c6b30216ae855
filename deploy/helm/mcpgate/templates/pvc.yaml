{{- if not .Values.database -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "mcpgate.metadata" . | nindent 2 }}
  annotations:
    # It holds the users, the key and the trail.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ . }}
  {{- end }}
  resources:
    requests: { storage: {{ .Values.persistence.size }} }
{{- end }}
