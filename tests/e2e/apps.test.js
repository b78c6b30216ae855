// MCP Apps: an official one in Chromium, and the operator's say over what an App may do.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { extensions, showApp } from "./clients/host.js";
import { typescript1, typescript2 } from "./clients/typescript.js";
import { startDashboard, TEMPLATE } from "./servers/dashboard.js";
import { basicApp, memory } from "./servers/programs.js";
import { launchChromium } from "./support/chromium.js";
import { button } from "./support/controls.js";
import { eventually } from "./support/eventually.js";
import { ALICE, BOB, startGatewayFor } from "./support/gateway.js";
import { connect } from "./support/matrix.js";
import { Person } from "./support/person.js";

const HOSTS = [typescript1, typescript2];

test("server-basic-vanillajs in a host", async (t) => {
  const browser = await launchChromium();
  t.after(() => browser.close());
  const http = await basicApp.http(t);
  const gateway = await startGatewayFor(t, {
    clock: basicApp.stdio(),
    remote: http,
    rationed: { ...http, limits: [{ name: "one-a-day", tools: ["get-time"], quota: "1/day" }] },
    plain: { ...http, apps: false },
    notes: { ...memory, path: false },
    all: { bundle: ["notes", "clock"] },
    thrifty: { bundle: ["rationed"] },
  });
  const person = new Person();
  const open = (t, sdk, name) => connect(t, sdk, { url: gateway.urlOf(name), person, extensions });
  const callsBy = async (client) => {
    const events = await gateway.trail("--kind=call", "--tool=get-time", `--client=${client.clientId()}`);
    return events.map(({ user, server, bundle, method, outcome, rule }) => ({ user, server, bundle, method, outcome, rule }));
  };
  const call = { user: "alice", method: "tools/call", outcome: "ok", bundle: undefined, rule: undefined };

  for (const { server, bundle } of [{ server: "clock" }, { server: "remote" }, { server: "clock", bundle: "all" }]) {
    for (const sdk of HOSTS) {
      await t.test(`renders, and its button's call is in the trail: ${sdk.name} at ${bundle ?? server}`, async (t) => {
        const client = await open(t, sdk, bundle ?? server);
        const { page, app, result } = await showApp(t, browser, client, bundle ? `${server}__get-time` : "get-time");
        const [shown, first] = [app.locator("#server-time"), result.structuredContent.time];
        await eventually(async () => assert.equal(await shown.innerText(), first));
        const audited = { ...call, server, bundle };
        await eventually(async () => assert.deepEqual(await callsBy(client), [audited]));

        // The App's code names the tool as its own server does, also in a bundle.
        await button(app, "Get Server Time").click();
        await eventually(async () => assert.notEqual(await shown.innerText(), first));
        assert.ok(new Date(await shown.innerText()) > new Date(first), await shown.innerText());
        await eventually(async () => assert.deepEqual(await callsBy(client), [audited, audited]));
        const screenshots = process.env.SCREENSHOTS;
        if (screenshots) await page.screenshot({ path: join(screenshots, `app-${bundle ?? server}-${sdk.revision}.png`) });
      });
    }
  }

  await t.test("its button spends the same quota as the model", async (t) => {
    const client = await open(t, typescript2, "thrifty");
    const { app } = await showApp(t, browser, client, "rationed__get-time");
    await button(app, "Get Server Time").click();
    await app.getByText("[ERROR]").waitFor();
    const audited = { ...call, server: "rationed", bundle: "thrifty" };
    await eventually(async () => assert.deepEqual(await callsBy(client), [audited, { ...audited, outcome: "limited", rule: "one-a-day" }]));
  });

  for (const sdk of HOSTS) {
    await t.test(`a bundle renames its template under both keys, and leaves the content alone: ${sdk.name}`, async (t) => {
      const [direct, client] = [await sdk.connect(t, http), await open(t, sdk, "all")];
      const uri = "ui://clock__get-time/mcp-app.html";
      const { _meta } = (await client.raw.listTools()).tools.find(({ name }) => name === "clock__get-time");
      assert.deepEqual(_meta, { ui: { resourceUri: uri }, "ui/resourceUri": uri });
      const [original] = (await direct.raw.readResource({ uri: "ui://get-time/mcp-app.html" })).contents;
      assert.deepEqual((await client.raw.readResource({ uri })).contents, [{ ...original, uri }]);
    });

    await t.test(`with \`apps = false\` only its text is left: ${sdk.name}`, async (t) => {
      const client = await open(t, sdk, "plain");
      assert.deepEqual((await client.raw.listTools()).tools.map(({ name, _meta }) => [name, _meta]), [["get-time", {}]]);
      assert.deepEqual(await client.listResources(), []);
      await assert.rejects(client.readResource("ui://get-time/mcp-app.html"), /not found/i);
      assert.match(await client.callTool("get-time"), /^\d{4}-\d\d-\d\dT/);
    });
  }
});

test("an App under policy, through a bundle", async (t) => {
  const backend = await startDashboard(t);
  const board = {
    url: backend.url,
    path: false,
    apps: { domains: ["https://api.example.com"], permissions: ["clipboardWrite"] },
    rules: [{ tools: ["show", "refresh"], allow: ["user:alice"] }],
  };
  const gateway = await startGatewayFor(t, { board, all: { bundle: ["board"] } }, { users: [ALICE, BOB] });
  const [alice, bob] = [ALICE, BOB].map((user) => new Person({ user }));
  const uri = TEMPLATE.replace("ui://", "ui://board__");

  for (const sdk of HOSTS) {
    const open = (t, person) => connect(t, sdk, { url: gateway.urlOf("all"), person, extensions });

    await t.test(`the server hears that the client shows Apps: ${sdk.name}`, async (t) => {
      backend.requests.length = 0;
      await open(t, alice);
      const declared = backend.requests.map(({ message }) => {
        const params = message?.params;
        return (params?.capabilities ?? params?._meta?.["io.modelcontextprotocol/clientCapabilities"])?.extensions;
      });
      assert.deepEqual(declared.find(Boolean), extensions);
    });

    await t.test(`its template asks for no more than the caps: ${sdk.name}`, async (t) => {
      const [{ _meta }] = (await (await open(t, alice)).raw.readResource({ uri })).contents;
      assert.deepEqual(_meta.ui, { csp: { connectDomains: ["https://api.example.com"] }, permissions: { clipboardWrite: {} } });
    });

    await t.test(`an app-only tool stays one, and answers to the name that the App knows: ${sdk.name}`, async (t) => {
      const client = await open(t, alice);
      const { _meta } = (await client.raw.listTools()).tools.find(({ name }) => name === "board__refresh");
      assert.deepEqual(_meta.ui, { resourceUri: uri, visibility: ["app"] });
      assert.equal(await client.callTool("refresh"), "refresh ran");
    });

    await t.test(`someone who may use none of its tools cannot read it: ${sdk.name}`, async (t) => {
      const client = await open(t, bob);
      backend.requests.length = 0;
      assert.deepEqual(await client.listTools(), ["board__search", "board__report"]);
      assert.deepEqual(await client.listResources(), []);
      for (const name of [uri, TEMPLATE]) await assert.rejects(client.readResource(name), /not found/i);
      for (const name of ["board__refresh", "refresh"]) await assert.rejects(client.callTool(name), /unknown tool/i);
      assert.deepEqual([backend.called(), backend.received("resources/read")], [[], []]);
    });
  }
});
