// The conformance fixture as a program. Its argument is the one era that it speaks.

import { serveStdio, StdioServerTransport } from "@modelcontextprotocol/server/stdio";
import { newServer } from "./server.js";

if (process.argv[2] === "handshake") await newServer({ era: "legacy" }).connect(new StdioServerTransport());
else serveStdio((context) => newServer(context), { legacy: "reject" });
