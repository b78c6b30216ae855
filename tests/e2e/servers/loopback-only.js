// Preloaded into a server that would listen on every address. It takes a free port, and prints it.

import { Server } from "node:net";

const { listen } = Server.prototype;
Server.prototype.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () => console.log(`http://127.0.0.1:${this.address().port}`));
};

// A server's own handler may wait for streams that stay open until after it has gone.
process.on("SIGTERM", () => process.exit());
