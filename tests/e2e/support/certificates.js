// Throwaway certificate authorities.

import { join } from "node:path";
import { run } from "./process.js";
import { scratchDirectory } from "./scratch.js";

/** Returns the files of a new authority, and of the certificate and key that it gave to 127.0.0.1. */
export async function certifyLoopback(t) {
  const cwd = scratchDirectory();
  const certify = (name, extra = "") => {
    const key = `-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ${name}.key`;
    const args = `req -x509 -days 1 -subj /CN=${name} -out ${name}.pem ${key} ${extra}`;
    return run(t, "openssl", args.trim().split(" "), { cwd });
  };
  await certify("ca");
  await certify("host", "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE");
  return { ca: join(cwd, "ca.pem"), cert: join(cwd, "host.pem"), key: join(cwd, "host.key") };
}
