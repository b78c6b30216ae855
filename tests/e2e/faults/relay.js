// The network between the gateway and a service on loopback.

import { once } from "node:events";
import { connect, createServer } from "node:net";

/** Returns `url` as reached through the relay, and the ways to break and mend it. */
export async function startRelay(t, url) {
  const [relayed, sockets] = [new URL(url), new Set()];
  const { port } = relayed;
  let [state, trigger] = ["up"];
  function forward(from, to) {
    sockets.add(from);
    from.on("error", () => {}).on("data", (bytes) => {
      to.write(bytes);
      trigger?.(bytes);
    });
    from.on("close", () => sockets.delete(from) && to.destroy());
    if (state === "frozen") from.pause();
  }
  const server = createServer({ noDelay: true }, (near) => {
    if (state === "stopped") return near.resetAndDestroy();
    const far = connect({ port, host: "127.0.0.1", noDelay: true });
    forward(near, far);
    forward(far, near);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  relayed.port = server.address().port;
  const enter = (next, act) => () => {
    state = next;
    sockets.forEach(act);
  };
  const stop = enter("stopped", (socket) => socket.destroy());
  t.after(() => {
    server.close();
    stop();
  });
  return {
    url: relayed.href,
    /** Does `fault` once `text` has gone by, and before it is answered. */
    upon: (text, fault) =>
      new Promise((resolve) => {
        trigger = (bytes) => {
          if (!bytes.includes(text)) return;
          trigger = undefined;
          resolve(fault());
        };
      }),
    /** Resets every connection, old or new. */
    stop,
    /** Takes connections and moves no byte, as a stopped process does. */
    freeze: enter("frozen", (socket) => socket.pause()),
    restore: enter("up", (socket) => socket.resume()),
    /** Old connections stay silent for ever and new ones work, as after a failover. */
    strand: enter("up", (socket) => socket.removeAllListeners("data").resume()),
  };
}
