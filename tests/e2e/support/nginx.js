// Debian's nginx as a plain round-robin balancer. It never asks `/readyz`, and repeats no POST that it has sent.

import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { connect } from "node:net";
import { join } from "node:path";
import { eventually } from "./eventually.js";
import { start } from "./process.js";
import { scratchDirectory } from "./scratch.js";

const SOUND = { host: "$http_host", version: "1.1", buffering: "off", server: "", location: "" };

/** `server` and `location` are more directives for those blocks, and `tls` is a certificate with its key. */
export async function startNginx(t, port, replicaPorts, changes = {}) {
  const { host, version, buffering, server, location, tls } = { ...SOUND, ...changes };
  const cwd = scratchDirectory();
  const config = `
    daemon off;
    master_process off;
    pid nginx.pid;
    events {}
    http {
      ${["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${kind};`).join(" ")}
      log_format steps "$request_method $uri $upstream_addr";
      access_log access.log steps;
      upstream mcpgate {
        ${replicaPorts.map((port) => `server 127.0.0.1:${port} max_fails=0;`).join(" ")}
        keepalive 32;
      }
      server {
        listen 127.0.0.1:${port} ${tls ? `ssl; ssl_certificate ${tls.cert}; ssl_certificate_key ${tls.key}` : ""};
        ${server}
        location / {
          proxy_pass http://mcpgate;
          proxy_http_version ${version};
          proxy_set_header Connection "";
          proxy_set_header Host ${host};
          proxy_buffering ${buffering};
          proxy_buffer_size 16k;
          proxy_buffers 4 16k;
          add_header X-Replica $upstream_addr always;
          ${location}
        }
      }
    }`;
  await writeFile(join(cwd, "nginx.conf"), config);
  const nginx = start(t, "/usr/sbin/nginx", ["-p", cwd, "-c", "nginx.conf", "-e", "stderr"]);
  await Promise.race([nginx.crashed(), eventually(() => once(connect(port, "127.0.0.1").end(), "connect"))]);
  return {
    ...nginx,
    /** The requests that have ended, each with the replica that got it. */
    async requests() {
      const lines = (await readFile(join(cwd, "access.log"), "utf8")).trim().split("\n");
      return lines.map((line) => line.split(" ")).map(([method, path, replica]) => ({ step: `${method} ${path}`, replica }));
    },
  };
}
