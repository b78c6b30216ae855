// The pages in Chromium on which a person connects their own account or API key to a server.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { typescript2 } from "./clients/typescript.js";
import { startProtected } from "./servers/protected.js";
import { stateless } from "./servers/stateless.js";
import { registerApplication } from "./support/application.js";
import { inspect, launchChromium, openPage, tabTo } from "./support/chromium.js";
import { button, enter, heading } from "./support/controls.js";
import { ALICE, startGateway } from "./support/gateway.js";

let browser;
before(async () => (browser = await launchChromium()));
after(() => browser.close());

/** Starts a gateway for the server, and signs in on the way to consent. */
async function beginConnecting(t, server, auth) {
  const gateway = await startGateway(t, server, `title = "Issue tracker"\nauth = ${auth}`);
  const application = await registerApplication(t, gateway);
  const { page, violations } = await openPage(t, browser);
  await page.goto(application.authorizationUrl);
  await enter(page, ALICE);
  await button(page, "Allow").waitFor();

  async function finish() {
    const { access_token } = await application.redeem((await application.response(page)).code);
    return typescript2.connectWithHeaders(t, { url: gateway.url, headers: { authorization: `Bearer ${access_token}` } });
  }
  return { gateway, page, violations, finish };
}

/** A button or a link, whose name may go on to say for which server it is. */
function control(page, verb) {
  const name = new RegExp(`^${verb}\\b`);
  return page.getByRole("button", { name }).or(page.getByRole("link", { name }));
}

/** Disconnects on the account page, and follows the link with which the next call is refused. */
async function disconnect({ gateway, page }, call, view) {
  await page.goto(`${gateway.origin}/account`);
  await heading(page, "Your servers").waitFor();
  await inspect(page, `account-${view}-connected`);
  await control(page, "Disconnect").click();
  await control(page, "Connect").waitFor();
  await inspect(page, `account-${view}-disconnected`);
  const refusal = await call().then(assert.fail, (error) => error);
  await page.goto(refusal.data.url);
}

test("an API key is entered after consent, never shown, and asked for again once removed", async (t) => {
  const backend = await stateless.start(t);
  const visit = await beginConnecting(t, backend, '{ type = "user_secret", header = "X-Api-Key" }');
  const { page, violations } = visit;
  const field = page.getByLabel("API key", { exact: true });
  await inspect(page, "consent-key");
  await button(page, "Allow").click();
  assert.equal(await field.getAttribute("type"), "password");
  await inspect(page, "connection-key");
  await field.fill("her-first-key");
  await tabTo(page, button(page, "Save"));
  await page.keyboard.press("Enter");

  const client = await visit.finish();
  async function keyOfCall() {
    assert.equal(await client.callTool("echo", { text: "keyed" }), "keyed");
    return backend.received("tools/call").at(-1).headers["x-api-key"];
  }
  assert.equal(await keyOfCall(), "her-first-key");
  await page.goto(`${visit.gateway.origin}/account/connections/tracker`);
  await inspect(page, "connection-key-connected");
  assert.ok(!(await page.content()).includes("her-first-key"), "the page shows the key");

  await disconnect(visit, keyOfCall, "key");
  await field.fill("her-second-key");
  await button(page, "Save").click();
  await control(page, "Disconnect").waitFor();
  assert.equal(await keyOfCall(), "her-second-key");
  assert.deepEqual(violations, []);
});

test("an account is connected during consent, and again from the link in a refusal", async (t) => {
  const remote = await startProtected(t);
  const visit = await beginConnecting(t, remote, '{ type = "oauth" }');
  const { page, violations } = visit;
  await inspect(page, "consent-oauth");
  remote.accounts.visitor = "her first account";
  await button(page, "Allow").click();
  const client = await visit.finish();
  const whoami = () => client.callTool("whoami");
  assert.equal(await whoami(), "her first account");

  await disconnect(visit, whoami, "oauth");
  await inspect(page, "connection-oauth");
  remote.accounts.visitor = "her second account";
  await tabTo(page, control(page, "Connect"));
  await page.keyboard.press("Enter");
  await control(page, "Disconnect").waitFor();
  assert.equal(await whoami(), "her second account");
  assert.deepEqual(violations, []);
});

test("after a refusal at the remote she can go on unconnected, and her calls say where to connect", async (t) => {
  const visit = await beginConnecting(t, await startProtected(t), '{ type = "oauth" }');
  const { page, violations } = visit;
  await button(page, "Allow").click();
  await heading(page, "You are not connected").waitFor();
  await inspect(page, "connection-oauth-denied");
  await control(page, "Go on without it").click();
  await assert.rejects(async () => (await visit.finish()).callTool("whoami"), /\/account\/connections\/tracker/);
  assert.deepEqual(violations, []);
});
