# One replica on SQLite.
publicUrl: https://mcp.example.com
config: |
  trusted_proxies = ["10.0.0.0/8"]

  [servers.tracker]
  url = "http://tracker:3000/mcp"
