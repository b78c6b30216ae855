// A small host for MCP Apps, built on ext-apps. As in a desktop application, only its page is in the browser.

import assert from "node:assert/strict";
import { join } from "node:path";
import { getToolUiResourceUri, RESOURCE_MIME_TYPE } from "@modelcontextprotocol/ext-apps/app-bridge";
import { buildSync } from "esbuild";
import { openPage } from "../support/chromium.js";

/** What a client declares if it can show Apps. */
export const extensions = { "io.modelcontextprotocol/ui": { mimeTypes: [RESOURCE_MIME_TYPE] } };

const entryPoints = [join(import.meta.dirname, "host-page.js")];
const [script] = buildSync({ entryPoints, bundle: true, write: false }).outputFiles;

/** Calls a tool as the model would, and shows the App that it links to. */
export async function showApp(t, browser, { raw: client }, name) {
  const tool = (await client.listTools()).tools.find((tool) => tool.name === name);
  const [template] = (await client.readResource({ uri: getToolUiResourceUri(tool) })).contents;
  assert.equal(template.mimeType, RESOURCE_MIME_TYPE);
  const result = await client.callTool({ name, arguments: {} });

  const { page } = await openPage(t, browser);
  await page.exposeFunction("callTool", (params) => client.callTool(params));
  await page.setContent(`<!doctype html><style>iframe { width: 480px }</style><h1>${name}</h1>`);
  await page.addScriptTag({ content: script.text });
  await page.evaluate((call) => globalThis.showApp(call), { template, result });
  return { page, app: page.frameLocator("iframe"), result };
}
