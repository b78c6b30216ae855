{{- if .Values.ingress.enabled }}
{{- $host := (urlParse .Values.publicUrl).hostname -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "mcpgate.metadata" . | nindent 2 }}
  annotations: {{- toYaml .Values.ingress.annotations | nindent 4 }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - { hosts: [{{ $host }}], secretName: {{ . }} }
  {{- end }}
  rules:
    - host: {{ $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "mcpgate.name" . }}
                port: { name: http }
{{- end }}
