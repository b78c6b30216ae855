apiVersion: v2
name: mcpgate
description: An OAuth 2.1 authorization server and gateway for existing MCP servers
version: 0.1.0
appVersion: 0.1.0
