// The page of a small host for MCP Apps. `callTool` reaches its client, which runs outside the browser.

import { AppBridge, buildAllowAttribute, PostMessageTransport } from "@modelcontextprotocol/ext-apps/app-bridge";

/** Shows a tool's App with the result of the model's call, and passes on the App's own calls as they are. */
window.showApp = async ({ template, result }) => {
  const frame = document.createElement("iframe");
  frame.sandbox = "allow-scripts";
  frame.allow = buildAllowAttribute(template._meta?.ui?.permissions);
  document.body.append(frame);

  const bridge = new AppBridge(null, { name: "e2e-host", version: "1" }, { serverTools: {} });
  bridge.oncalltool = (params) => window.callTool(params);
  bridge.onsizechange = ({ height }) => (frame.height = height);
  const initialized = new Promise((resolve) => (bridge.oninitialized = resolve));
  await bridge.connect(new PostMessageTransport(frame.contentWindow, frame.contentWindow));
  frame.srcdoc = template.text;
  await initialized;
  await bridge.sendToolInput({ arguments: {} });
  await bridge.sendToolResult(result);
};
