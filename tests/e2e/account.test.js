// The account page in Chromium: personal tokens and two-step sign-in.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { typescript2 } from "./clients/typescript.js";
import { stateless } from "./servers/stateless.js";
import { totp } from "./support/authenticator.js";
import { inspect, launchChromium, openPage } from "./support/chromium.js";
import { button, enter, heading } from "./support/controls.js";
import { ALICE, startGateway } from "./support/gateway.js";

let browser;
before(async () => (browser = await launchChromium()));
after(() => browser.close());

async function openAccount(t) {
  const backend = await stateless.start(t);
  const gateway = await startGateway(t, backend);
  const tab = await openPage(t, browser);
  await tab.page.goto(`${gateway.origin}/account`);
  await enter(tab.page, ALICE);
  await heading(tab.page, "Your servers").waitFor();
  return { backend, gateway, ...tab };
}

test("a personal token is shown once, and works until it is revoked", async (t) => {
  const { backend, gateway, page, violations } = await openAccount(t);
  await page.getByLabel("Name").fill("Build laptop");
  await button(page, "Create token").click();
  await heading(page, "Your token “Build laptop”").waitFor();
  await inspect(page, "token");
  const [url, header] = await page.locator("dd").allInnerTexts();
  const [, token] = header.match(/^Authorization: Bearer (\S+)$/);
  assert.equal(url, gateway.url);
  const client = await typescript2.connectWithHeaders(t, { url, headers: { authorization: `Bearer ${token}` } });
  assert.equal(await client.callTool("echo", { text: "mine" }), "mine");

  await page.getByRole("link", { name: "Done" }).click();
  await button(page, "Revoke Build laptop").waitFor();
  await inspect(page, "account-token");
  assert.ok(!(await page.content()).includes(token), "the account page shows the token again");

  await button(page, "Revoke Build laptop").click();
  await button(page, "Revoke Build laptop").waitFor({ state: "detached" });
  await heading(page, "Your servers").waitFor();
  await assert.rejects(client.callTool("echo", { text: "revoked" }), { status: 401 });
  assert.deepEqual(backend.called(), ["echo"]);
  assert.ok(!JSON.stringify(backend.requests).includes(token), "the server got the token");
  assert.deepEqual(violations, []);
});

test("once an app is set up, signing in takes its code or an unused recovery code", async (t) => {
  const { page, violations } = await openAccount(t);
  async function giveCode(code) {
    await page.getByRole("textbox", { name: "Code" }).fill(code);
    await button(page, "Continue").click();
  }
  async function signInAgain() {
    await button(page, "Sign out").click();
    await enter(page, ALICE);
    await heading(page, "Enter your code").waitFor();
  }

  await button(page, "Set up an app").click();
  await heading(page, "Set up two-step sign-in").waitFor();
  await inspect(page, "totp-setup");
  assert.ok(await page.getByRole("img", { name: "QR code" }).evaluate((image) => image.naturalWidth > 0), "no QR code");
  const key = await page.locator("main code").innerText();
  await giveCode(totp(key));
  await heading(page, "Save your recovery codes").waitFor();
  await inspect(page, "totp-recovery");
  const codes = (await page.locator("pre").innerText()).trim().split("\n");
  assert.equal(new Set(codes).size, 10);
  await page.getByRole("link", { name: "I have saved them" }).click();
  await button(page, "Remove the app").waitFor();

  await signInAgain();
  await inspect(page, "totp-code");
  // The present code may be the one spent above. The next is accepted too, for clocks that are fast.
  await giveCode(totp(key, 1));
  await heading(page, "Your servers").waitFor();

  await signInAgain();
  await giveCode(codes[0]);
  await heading(page, "Your servers").waitFor();

  await signInAgain();
  await giveCode(codes[0]);
  assert.match(await page.getByRole("alert").innerText(), /wrong, or was used already/);
  await inspect(page, "totp-refused");
  assert.deepEqual(violations, []);
});
