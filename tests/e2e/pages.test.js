// The pages, as a person meets them in Chromium.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { stateful } from "./servers/stateful.js";
import { registerApplication } from "./support/application.js";
import { inspect, launchChromium, openPage, tabTo } from "./support/chromium.js";
import { button, enter, heading } from "./support/controls.js";
import { ALICE, startGateway, startMcpgate } from "./support/gateway.js";

let browser;
before(async () => (browser = await launchChromium()));
after(() => browser.close());

/** Starts a gateway and an application, and opens the sign-in page on the way to consent. */
async function beginConnecting(t, { config, name } = {}) {
  const gateway = await startGateway(t, await stateful.start(t), config);
  const application = await registerApplication(t, gateway, name);
  const tab = await openPage(t, browser);
  await tab.page.goto(application.authorizationUrl);
  return { application, ...tab };
}

test("from `serve --url` to a token: setup, sign-in, and consent by keyboard", async (t) => {
  const gateway = await startMcpgate(t, ["serve", "--url", (await stateful.start(t)).url]);
  const [setupLink] = await gateway.printed(/http\S+\/setup\?token=\S+(?=\n)/);
  const { page, violations } = await openPage(t, browser);

  await page.goto(setupLink);
  await inspect(page, "setup");
  await enter(page, ALICE, "Create account");
  await heading(page, "Your servers").waitFor();
  assert.equal(await page.locator("main code.copy").innerText(), gateway.url);
  await inspect(page, "account");
  await button(page, "Sign out").click();
  await heading(page, "Sign in").waitFor();

  const application = await registerApplication(t, gateway);
  await page.goto(application.authorizationUrl);
  await inspect(page, "signin");
  await enter(page, { ...ALICE, password: "not her password" });
  assert.match(await page.getByRole("alert").innerText(), /username.*password/i);
  await inspect(page, "signin-refused");

  // The username is kept and the focus is in the password field, so she can just type again.
  await page.locator("#password:focus").waitFor();
  await page.keyboard.type(ALICE.password);
  await page.keyboard.press("Enter");
  await heading(page, "Allow Notebook to use your MCP server?").waitFor();
  const facts = await page.locator("dl").innerText();
  for (const fact of [ALICE.username, gateway.url, "/callback"]) assert.ok(facts.includes(fact), `${fact} in ${facts}`);
  await inspect(page, "consent");
  await tabTo(page, button(page, "Allow"));
  await page.keyboard.press("Enter");
  const { code } = await application.response(page);
  assert.match((await application.redeem(code)).access_token, /^mcpg_at_/);

  assert.equal((await page.goto(setupLink)).status(), 403);
  await heading(page, "This link no longer works").waitFor();
  await inspect(page, "error-used-link");
  assert.deepEqual(violations, []);
});

test("Deny returns to the application without a code", async (t) => {
  const { application, page, violations } = await beginConnecting(t);
  await enter(page, ALICE);
  await tabTo(page, button(page, "Deny"));
  await page.keyboard.press("Enter");
  const { error, code } = await application.response(page);
  assert.deepEqual([error, code], ["access_denied", undefined]);
  assert.deepEqual(violations, []);
});

test("an optional scope is off until it is ticked, by keyboard", async (t) => {
  const config = `
    [scopes.write]
    description = "Change and delete issues"

    [[rules]]
    tools = ["delete_*"]
    scope = "write"`;
  const { application, page, violations } = await beginConnecting(t, { config });
  await enter(page, ALICE);
  const box = page.getByRole("checkbox", { name: "Change and delete issues" });
  assert.equal(await box.isChecked(), false);
  await inspect(page, "consent-scopes");
  await tabTo(page, box);
  await page.keyboard.press("Space");
  await tabTo(page, button(page, "Allow"));
  await page.keyboard.press("Enter");
  const { code } = await application.response(page);
  assert.match((await application.redeem(code)).scope, /\bwrite\b/);
  assert.deepEqual(violations, []);
});

test("markup in a client's name stays text, and a long word wraps", async (t) => {
  const name = `<img src=x><i>"Hi"</i> ${"W".repeat(36)}`;
  const { page, violations } = await beginConnecting(t, { name });
  async function assertPlainText(view) {
    assert.equal(await page.locator("main bdi").first().innerText(), name);
    assert.equal(await page.locator("img, i").count(), 0);
    await inspect(page, view);
  }
  await assertPlainText("signin-markup");
  await enter(page, ALICE);
  await button(page, "Allow").waitFor();
  await assertPlainText("consent-markup");
  assert.deepEqual(violations, []);
});

test("a redirect URI that was not registered ends on an error page", async (t) => {
  const { application, page, violations } = await beginConnecting(t);
  const url = new URL(application.authorizationUrl);
  url.searchParams.set("redirect_uri", `${url.searchParams.get("redirect_uri")}/elsewhere`);
  assert.equal((await page.goto(url.href)).status(), 400);
  assert.equal(page.url(), url.href);
  assert.match(await page.getByRole("main").innerText(), /did not register.*Request id/s);
  await inspect(page, "error");
  assert.deepEqual(violations, []);
});

test("the demo's tour shows calls that pass and calls that are refused", async (t) => {
  const demo = await startMcpgate(t, ["demo"]);
  const [, tour, username, password] = await demo.printed(/Open +(\S+)\s+Username +(\S+)\s+Password +(\S+)\n/);
  const { page, violations } = await openPage(t, browser);
  await page.goto(tour);
  await enter(page, { username, password });
  await button(page, "Allow").click();
  await heading(page, "Here is what the gateway did").waitFor();
  await page.waitForLoadState();

  const calls = (await page.locator("dl > div").allTextContents()).map((row) => row.replace(/\s+/g, " ").trim());
  const expected = [
    /^Refused get_time, without a token HTTP 401/,
    /^Passed get_time HTTP 200 · It is /,
    ...Array(3).fill(/^Passed roll_dice HTTP 200 · You rolled/),
    /^Refused roll_dice HTTP 429 · Rate limit 'dice' reached/,
    /^Refused delete_everything HTTP 200 · .*only read-only tools/,
  ];
  assert.equal(calls.length, expected.length);
  expected.forEach((pattern, index) => assert.match(calls[index], pattern));
  await inspect(page, "tour");
  assert.deepEqual(violations, []);
});
