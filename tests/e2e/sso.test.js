// An official client, given only the gateway's URL, and a person who signs in at the company's provider.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { typescript2 } from "./clients/typescript.js";
import { stateless } from "./servers/stateless.js";
import { inspect, launchChromium, openPage } from "./support/chromium.js";
import { button, enter, heading } from "./support/controls.js";
import { eventually } from "./support/eventually.js";
import { ALICE, startGateway } from "./support/gateway.js";
import { startProvider } from "./support/provider.js";

let browser;
before(async () => (browser = await launchChromium()));
after(() => browser.close());

const CONTACT = "it-desk@acme.example";
const TOP = `contact = "${CONTACT}"\nadmins = ["group:acme/leads"]`;
const RULES = `
  [[rules]]
  tools = ["echo"]
  allow = ["group:acme/eng"]

  [[rules]]
  tools = ["delete_*"]
  allow = ["group:acme/leads"]`;

/** `keys` are added to the provider's section of the config. */
async function startCompany(t, keys = "") {
  const [provider, backend] = [await startProvider(t, "acme"), await stateless.start(t)];
  const gateway = await startGateway(t, backend, `${RULES}\n${provider.config}\n${keys}`, TOP);
  provider.register(gateway);
  return { provider, backend, gateway, ...(await openPage(t, browser)) };
}

async function logIn(page, provider, account, title = "Acme") {
  await button(page, `Continue with ${title}`).click();
  await page.waitForURL(`${provider.issuer}/interaction/*`);
  await page.getByLabel("Employee").fill(account);
  await button(page, "Log in").click();
}

/** Connects a client as Erin. `seen` collects all that the gateway tells the client. */
async function connect(t, { provider, gateway, page }, seen = []) {
  async function authorize(url) {
    await page.goto(url.href);
    await logIn(page, provider, "erin");
    await heading(page, "Allow Registered client to use tracker?").waitFor();
    assert.match(await page.locator("dl").innerText(), /Acting as\s+erin@acme\.example/);
    await button(page, "Allow").click();
    await page.waitForURL(`${url.searchParams.get("redirect_uri")}?**`);
    seen.push(page.url());
    return new URL(page.url());
  }
  async function recordingFetch(...request) {
    const response = await fetch(...request);
    seen.push(...response.headers.values(), await response.clone().text());
    return response;
  }
  return typescript2.connect(t, { url: gateway.url, person: { authorize }, fetch: recordingFetch });
}

test("the provider's groups decide the calls, and its tokens reach neither client nor server", async (t) => {
  const [company, seen] = [await startCompany(t), []];
  const { provider, backend, violations } = company;
  const client = await connect(t, company, seen);
  assert.equal(await client.callTool("echo", { text: "héllo" }), "héllo");
  await assert.rejects(client.callTool("delete_issue"), /Unknown tool: delete_issue/);
  assert.deepEqual(backend.called(), ["echo"]);

  const [toClient, toServer] = [seen.join("\n"), JSON.stringify(backend.requests)];
  assert.ok(toClient.includes(client.tokens().access_token), "the record lacks the gateway's own token");
  assert.equal(provider.issued.filter(Boolean).length, 3, "an access, an ID and a refresh token");
  for (const token of provider.issued) {
    assert.ok(!toClient.includes(token), `the client got ${token}`);
    assert.ok(!toServer.includes(token), `the server got ${token}`);
  }
  for (const { headers } of backend.requests) assert.equal(headers.authorization, undefined);
  assert.deepEqual(violations, []);
});

test("a person outside `allow` is told why, and whom to ask", async (t) => {
  const { provider, gateway, page, violations } = await startCompany(t);
  await page.goto(`${gateway.origin}/account`);
  await logIn(page, provider, "victor");
  await heading(page, "You don’t have access").waitFor();
  const words = await page.getByRole("main").innerText();
  assert.match(words, /at Acme as victor@vendor\.example, but .*not among those that may sign in/);
  assert.ok(words.includes(CONTACT), words);
  await inspect(page, "error-not-allowed");

  await page.goto(`${gateway.origin}/account`);
  await heading(page, "Sign in").waitFor();
  assert.deepEqual(violations, []);
});

test("`recheck` follows a change of groups, and ends access when the account is removed", async (t) => {
  const company = await startCompany(t, 'recheck = "1s"');
  const { provider, backend, gateway, page } = company;
  const client = await connect(t, company);
  assert.deepEqual(await client.listTools(), ["echo", "export", "greet"]);

  provider.accounts.get("erin").groups = ["leads"];
  await eventually(async () => assert.deepEqual(await client.listTools(), ["export", "delete_issue", "greet"]));
  assert.equal(await client.callTool("delete_issue"), "deleted");
  await assert.rejects(client.callTool("echo", { text: "no longer" }), /Unknown tool: echo/);
  await page.goto(`${gateway.origin}/account`);
  await heading(page, "Your servers").waitFor();

  provider.accounts.delete("erin");
  // The SDK answers the 401 with a refresh, so this error means that both tokens are dead.
  await eventually(() => assert.rejects(client.listTools(), { code: "invalid_grant" }));
  assert.deepEqual(backend.called(), ["delete_issue"]);
  await page.reload();
  await heading(page, "Sign in").waitFor();
});

test("`admins` follows the provider's groups, and its users have no password to change", async (t) => {
  const company = await startCompany(t, 'recheck = "1s"');
  const { provider, gateway, page, violations } = company;
  const client = await connect(t, company);
  async function statusOfConsole() {
    // Only a user who is active is rechecked.
    await client.listTools();
    return (await page.goto(`${gateway.origin}/admin/users`)).status();
  }
  assert.equal(await statusOfConsole(), 403);

  provider.accounts.get("erin").groups = ["leads"];
  await eventually(async () => assert.equal(await statusOfConsole(), 200));
  const row = page.getByRole("row", { name: "erin@acme.example" });
  assert.match(await row.innerText(), /via acme.*acme\/leads.*admin/s);
  assert.equal(await row.getByRole("button").count(), 0);
  await page.getByRole("link", { name: "Your account" }).click();
  await heading(page, "Your servers").waitFor();
  assert.equal(await page.getByRole("link", { name: "Change password" }).count(), 0);

  provider.accounts.get("erin").groups = ["eng"];
  await eventually(async () => assert.equal(await statusOfConsole(), 403));
  assert.deepEqual(violations, []);
});

test("the sign-in page offers two providers and a password, and each way leads in", async (t) => {
  const providers = {
    Acme: await startProvider(t, "acme"),
    "Vendor & Partners": await startProvider(t, "vendor", { title: "Vendor & Partners", allow: ["email:*@vendor.example"] }),
  };
  const config = Object.values(providers).map(({ config }) => config);
  const gateway = await startGateway(t, await stateless.start(t), config.join("\n"));
  for (const provider of Object.values(providers)) provider.register(gateway);
  const { page, violations } = await openPage(t, browser);
  async function assertSignedIn(name) {
    await heading(page, "Your servers").waitFor();
    assert.equal(await page.locator("form[action='/signout'] bdi").innerText(), name);
    await button(page, "Sign out").click();
    await heading(page, "Sign in").waitFor();
  }

  await page.goto(`${gateway.origin}/account`);
  const buttons = await page.getByRole("button").allInnerTexts();
  assert.deepEqual(buttons, ["Continue with Acme", "Continue with Vendor & Partners", "Sign in"]);
  await inspect(page, "signin-providers");
  await logIn(page, providers.Acme, "erin");
  await assertSignedIn("erin@acme.example");
  await logIn(page, providers["Vendor & Partners"], "victor", "Vendor & Partners");
  await assertSignedIn("victor@vendor.example");
  await enter(page, ALICE);
  await assertSignedIn(ALICE.username);
  assert.deepEqual(violations, []);
});
