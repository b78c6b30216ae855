# From the repository's root: docker build -f deploy/Dockerfile -t mcpgate .

FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked && strip target/release/mcpgate

# Debian, so that an image for stdio servers can add Node.js or Python with apt.
FROM debian:trixie-slim
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp mcpgate \
 && install -d -o mcpgate -g mcpgate -m 0700 /var/lib/mcpgate
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/mcpgate /usr/local/bin/
# A number, since Kubernetes cannot tell from a name that it is not root.
USER 10001:10001
ENV MCPGATE_CONFIG=/etc/mcpgate/mcpgate.toml
EXPOSE 8080 9090
ENTRYPOINT ["mcpgate"]
CMD ["serve"]
