# Three replicas on PostgreSQL and Redis, with their secrets in the Secret `mcpgate`.
publicUrl: https://mcp.example.com
replicas: 3
database: { name: mcpgate, key: database-url }
redis: { name: mcpgate, key: redis-url }
secretKeys:
  - { name: mcpgate, key: key }
env:
  - name: TRACKER_TOKEN
    valueFrom:
      secretKeyRef: { name: mcpgate, key: tracker-token }
ingress:
  enabled: true
  tlsSecret: mcp-example-com
serviceMonitor:
  enabled: true
config: |
  trusted_proxies = ["10.0.0.0/8"]

  [servers.tracker]
  url = "http://tracker:3000/mcp"
  auth = { type = "bearer", token = { env = "TRACKER_TOKEN" } }
