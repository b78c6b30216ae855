# Put POSTGRES_PASSWORD and MCPGATE_KEY in .env; docs/deploy.md has the command.
name: mcpgate

services:
  mcpgate:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    environment:
      DATABASE_URL: postgres://mcpgate:${POSTGRES_PASSWORD:?}@postgres/mcpgate
      MCPGATE_KEY: ${MCPGATE_KEY:?}
    ports:
      - 127.0.0.1:8080:8080
    volumes:
      # The directory, since a mounted file misses an edit that is saved by renaming.
      - ./config:/etc/mcpgate:ro
      - data:/var/lib/mcpgate
    extra_hosts:
      - host.docker.internal:host-gateway
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_healthy }
    read_only: true
    # npx and uvx run what they download to here.
    tmpfs: ["/tmp:exec"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # More than drain_delay and drain_timeout together.
    stop_grace_period: 45s
    restart: unless-stopped

  postgres:
    image: postgres:17-alpine
    environment:
      POSTGRES_USER: mcpgate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that initialises a new volume answers on the socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, mcpgate]
      interval: 5s
      start_period: 1m
    restart: unless-stopped

  redis:
    image: redis:7-alpine
    # It holds only rates, which are not worth a disk.
    command: [redis-server, --save, ""]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s
    restart: unless-stopped

volumes:
  data:
  postgres:
