image:
  # Where you pushed the image that deploy/Dockerfile builds.
  repository: mcpgate
  # Default: the chart's appVersion.
  tag: ""
  pullSecrets: []

# Required: where clients reach the gateway, such as https://mcp.example.com.
publicUrl: ""

# Required: the rest of mcpgate.toml. The chart sets public_url, listen, data_dir, database,
# secret_keys, redis, drain_delay, drain_timeout and [metrics]. It goes into a ConfigMap, so write
# secrets as { env = "NAME" } or { file = "/path" }.
config: ""

# More files beside mcpgate.toml, by name: mcpgate.lock, a CA's certificate.
files: {}

# More than one needs `database`. Without `redis`, each limits rates by itself.
replicas: 1

# Each of these names a key of an existing Secret: { name: mcpgate, key: database-url }
database: {}
redis: {}
# A list of them, required with `database`. The first seals, and all open.
secretKeys: []

# data_dir is on a claim without `database`, and otherwise lasts as long as its pod.
persistence:
  size: 5Gi
  storageClass: ""

# In seconds. A pod has ten more than their sum to stop.
drainDelay: 5
drainTimeout: 30

service:
  type: ClusterIP
  port: 80

# For the host of publicUrl.
ingress:
  enabled: false
  className: ""
  annotations: {}
  tlsSecret: ""

# Needs the Prometheus operator.
serviceMonitor:
  enabled: false
  labels: {}

# The rest goes into the pod as it is.
env: []
envFrom: []
volumes: []
volumeMounts: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}

resources:
  requests: { cpu: 100m, memory: 128Mi }

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  # Otherwise every start would open the key and the database to the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
