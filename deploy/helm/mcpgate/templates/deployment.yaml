{{- if and (gt (int .Values.replicas) 1) (not .Values.database) }}
{{- fail "several replicas need `database`, since they cannot share SQLite" }}
{{- end }}
{{- if and .Values.database (not .Values.secretKeys) }}
{{- fail "`database` needs `secretKeys`" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "mcpgate.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    {{- if .Values.database }}
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    matchLabels: {{- include "mcpgate.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "mcpgate.selector" . | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainDelay .Values.drainTimeout 10 }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      containers:
        - name: mcpgate
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          ports:
            - { name: http, containerPort: 8080 }
            - { name: metrics, containerPort: 9090 }
          env:
            - { name: MCPGATE_CONFIG, value: /etc/mcpgate/mcpgate.toml }
            {{- with .Values.database }}
            - { name: DATABASE_URL, valueFrom: { secretKeyRef: {{ toJson . }} } }
            {{- end }}
            {{- with .Values.redis }}
            - { name: REDIS_URL, valueFrom: { secretKeyRef: {{ toJson . }} } }
            {{- end }}
            {{- range $n, $key := .Values.secretKeys }}
            - { name: MCPGATE_KEY_{{ $n }}, valueFrom: { secretKeyRef: {{ toJson $key }} } }
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          envFrom: {{- toYaml .Values.envFrom | nindent 12 }}
          # A start may have to wait for a migration.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            # Without subPath, under which a changed ConfigMap would never arrive.
            - { name: config, mountPath: /etc/mcpgate, readOnly: true }
            - { name: data, mountPath: /var/lib/mcpgate }
            - { name: tmp, mountPath: /tmp }
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: { name: {{ include "mcpgate.name" . }} }
        - name: data
          {{- if .Values.database }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim: { claimName: {{ include "mcpgate.name" . }} }
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
