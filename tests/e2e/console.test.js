// `/account` and `/admin` in Chromium, as an administrator, an ordinary user and a stranger meet them.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { after, before, test } from "node:test";
import { typescript2 } from "./clients/typescript.js";
import { statelessPython, statelessRust } from "./servers/programs.js";
import { stateless } from "./servers/stateless.js";
import { registerApplication } from "./support/application.js";
import { inspect, launchChromium, openPage, tabTo } from "./support/chromium.js";
import { button, enter, heading } from "./support/controls.js";
import { eventually } from "./support/eventually.js";
import { ALICE, BOB, startGateway, startGatewayFor } from "./support/gateway.js";
import { Person } from "./support/person.js";

let browser;
before(async () => (browser = await launchChromium()));
after(() => browser.close());

const users = [
  { ...ALICE, flags: ["--admin", "--group", "leads"] },
  { ...BOB, flags: ["--email", "bob@example.com"] },
];
const POLICY = {
  title: "Issue tracker",
  rules: [
    { name: "leads-delete", tools: ["delete_*"], allow: ["group:leads"] },
    { name: "short-texts", tools: ["echo"], require: "size(args.text) < 5", mode: "observe" },
  ],
  limits: [
    { name: "echoes", tools: ["echo"], quota: "2/month" },
    { name: "each", tools: ["echo"], per: ["user", "tool"], rate: "9/day" },
  ],
};
/** Each entry of the menu, with its path and its heading. */
const MENU = {
  Overview: ["/admin", "Overview"],
  Servers: ["/admin/servers", "Servers"],
  Users: ["/admin/users", "Users"],
  Clients: ["/admin/clients", "Clients"],
  Grants: ["/admin/grants", "Grants"],
  Audit: ["/admin/audit", "Audit trail"],
  Observed: ["/admin/observed", "What would have been refused"],
  Explain: ["/admin/explain", "Explain a call"],
};

const link = (page, name) => page.getByRole("link", { name, exact: true });
const row = (page, name) => page.getByRole("row", { name });
const mainText = (page) => page.getByRole("main").innerText();

async function press(page, control) {
  await tabTo(page, control);
  await Promise.all([page.waitForEvent("load"), page.keyboard.press("Enter")]);
}

async function type(page, field, text) {
  await tabTo(page, field);
  await page.keyboard.type(text);
}

/** For what the gateway records or finds out in the background. */
function comesToSay(page, pattern) {
  return eventually(async () => {
    await page.reload();
    assert.match(await mainText(page), pattern);
  });
}

/** A browser of the user's own, in which nothing may break the pages' CSP. */
async function signIn(t, gateway, user, path) {
  const { page, violations } = await openPage(t, browser);
  t.after(() => assert.deepEqual(violations, []));
  await page.goto(gateway.origin + path);
  await enter(page, user);
  await button(page, "Sign out").waitFor();
  return page;
}

/** Connects an application of this name as Bob. */
async function connect(t, gateway, name, url = gateway.urlOf("tracker")) {
  const application = await registerApplication(t, { ...gateway, url }, name);
  const callback = await new Person({ user: BOB }).authorize(application.authorizationUrl);
  const { access_token } = await application.redeem(callback.searchParams.get("code"));
  return typescript2.connectWithHeaders(t, { url, headers: { authorization: `Bearer ${access_token}` } });
}

/** A gateway at which Bob has had two calls served, one limited and one denied. */
async function startInUse(t, more = {}) {
  const gateway = await startGatewayFor(t, { tracker: { url: (await stateless.start(t)).url, ...POLICY }, ...more }, { users });
  const client = await connect(t, gateway, "Notebook");
  for (const text of ["hi", "a long text"]) assert.equal(await client.callTool("echo", { text }), text);
  await assert.rejects(client.callTool("echo", { text: "more" }), /echoes/);
  await assert.rejects(client.callTool("delete_issue"), /Unknown tool/);
  return { gateway, client };
}

test("a stranger is asked to sign in, and an ordinary user is kept out of /admin", async (t) => {
  const { gateway } = await startInUse(t);
  const [stranger, bob] = [(await openPage(t, browser)).page, await signIn(t, gateway, BOB, "/")];
  const paths = [...Object.values(MENU).map(([path]) => path), "/admin/servers/tracker", "/admin/audit.csv"];
  for (const path of ["/", "/account", "/account/password", ...paths]) {
    await stranger.goto(gateway.origin + path);
    await heading(stranger, "Sign in").waitFor();
    assert.doesNotMatch(await mainText(stranger), /tracker|bob/i, path);
  }
  assert.equal(await bob.getByRole("navigation").count(), 0);
  for (const path of paths) {
    assert.equal((await bob.goto(gateway.origin + path)).status(), 403, path);
    await heading(bob, "For administrators only").waitFor();
  }
  await inspect(bob, "error-not-admin");
  await press(bob, link(bob, "Go to your account"));
  await heading(bob, "Your servers").waitFor();

  await stranger.goto(`${gateway.origin}/admin/users?q=bob`);
  await enter(stranger, ALICE);
  await row(stranger, "bob@example.com").waitFor();
  assert.equal(await stranger.getByRole("rowheader").count(), 1);
});

test("a user sees their tools, set-up and budget, revokes an application and changes their password, by keyboard", async (t) => {
  const { gateway, client } = await startInUse(t, { payroll: { bundle: ["tracker"], allow: ["group:leads"] } });
  const page = await signIn(t, gateway, BOB, "/");
  await comesToSay(page, /Tools 3.*Notebook\s+tracker · last used just now.*0 of 2 left/s);
  assert.deepEqual((await mainText(page)).match(/\d of 9 left/g), ["7 of 9 left"]);
  for (const summary of await page.locator("summary").all()) {
    await tabTo(page, summary);
    await page.keyboard.press("Enter");
  }
  assert.deepEqual(await page.locator(".tools code").allInnerTexts(), ["echo", "export", "greet"]);
  assert.doesNotMatch(await mainText(page), /payroll|delete_issue/);
  const clients = ["Claude", "Claude Code", "ChatGPT", "Codex", "VS Code", "Cursor", "Gemini CLI"];
  assert.deepEqual(await page.getByRole("term").allInnerTexts(), clients);
  const snippet = (name) => page.locator(".setup > div", { hasText: name }).locator("pre").innerText();
  const url = gateway.urlOf("tracker");
  assert.equal(await snippet("Claude Code"), `claude mcp add --transport http tracker ${url}`);
  assert.deepEqual(JSON.parse(await snippet("VS Code")), { servers: { tracker: { type: "http", url } } });
  assert.deepEqual(JSON.parse(await snippet("Cursor")), { mcpServers: { tracker: { url } } });
  await inspect(page, "account-in-use");

  await press(page, button(page, "Revoke Notebook at tracker"));
  assert.match(await page.getByRole("status").innerText(), /^Revoked/);
  await assert.rejects(client.callTool("greet"), { status: 401 });

  const password = "quite another password";
  await press(page, link(page, "Change password"));
  await inspect(page, "password");
  await page.getByLabel("Present password").fill(BOB.password);
  await type(page, page.getByLabel("New password"), password);
  await press(page, button(page, "Save password"));
  assert.equal(await page.getByRole("status").innerText(), "Your password is saved.");
  await signIn(t, gateway, { ...BOB, password }, "/");
});

test("on a new gateway the menu leads to each page by keyboard, and empty ones say what to do", async (t) => {
  const gateway = await startGatewayFor(t, { tracker: { url: (await stateless.start(t)).url } }, { users });
  const page = await signIn(t, gateway, ALICE, "/");
  const advice = { Overview: /Set up a client/, Clients: /set one up/, Grants: /set one up/, Observed: /mode = "observe"/ };
  for (const [label, [path, title]] of Object.entries(MENU)) {
    await press(page, link(page.getByRole("navigation", { name: "Console" }), label));
    assert.equal(page.url(), gateway.origin + path);
    await heading(page, title).waitFor();
    assert.equal(await page.locator("[aria-current=page]").innerText(), label);
    if (!advice[label]) continue;
    assert.match(await page.locator(".empty").innerText(), advice[label]);
    await inspect(page, `admin-${label.toLowerCase()}-empty`);
  }
});

test("an administrator sees what happened", async (t) => {
  const { gateway } = await startInUse(t);
  const page = await signIn(t, gateway, ALICE, "/admin");

  await t.test("in the overview", async () => {
    await comesToSay(page, /Refused\s+2\s/);
    for (const window of ["hour", "day", "month"]) {
      await press(page, link(page, `Last ${window}`));
      assert.equal(await page.getByRole("img", { name: `over the last ${window}` }).count(), 3);
      assert.match(await mainText(page), /tracker\/echo\s+2\s.*bob\s.*echoes\s+1\s/s);
    }
    assert.ok((await page.locator(".chart rect").first().boundingBox()).height > 20, "the bar is not drawn");
    await inspect(page, "admin-overview");
    await press(page, link(page, "echoes"));
    assert.match(await page.locator("tbody tr").innerText(), /bob.*echo.*limited/s);
  });

  await t.test("in the trail, and in its CSV", async () => {
    await page.goto(`${gateway.origin}/admin/audit`);
    await inspect(page, "admin-audit");
    await type(page, page.getByLabel("User", { exact: true }), "bob@example.com");
    await type(page, page.getByLabel("Outcome"), "denied");
    await press(page, button(page, "Search"));
    assert.match(await page.locator("tbody tr").innerText(), /bob.*delete_issue.*denied.*leads-delete/s);
    const [download] = await Promise.all([page.waitForEvent("download"), link(page, "Export CSV").click()]);
    const lines = (await readFile(await download.path(), "utf8")).trim().split("\n");
    assert.equal(lines.length, 2);
    assert.match(lines[1], /delete_issue/);
    await press(page, page.getByRole("rowheader").getByRole("link"));
    assert.equal(JSON.parse(await page.locator("pre").innerText()).rule, "leads-delete");
    await inspect(page, "admin-event");
  });

  await t.test("in what an observing rule would have refused", async () => {
    await page.goto(`${gateway.origin}/admin/observed`);
    assert.deepEqual(await row(page, /^short-texts/).getByRole("cell").allInnerTexts(), ["1", "1", "1"]);
    assert.match(await row(page, "short-texts would refuse").innerText(), /bob.*echo/s);
    await inspect(page, "admin-observed");
  });

  await t.test("and has a call explained as the command does", async () => {
    await page.goto(`${gateway.origin}/admin/explain`);
    await type(page, page.getByLabel("User"), "bob");
    await type(page, page.getByLabel("Name"), "delete_issue");
    await press(page, button(page, "Explain"));
    assert.match(await page.getByRole("status").innerText(), /^Denied/);
    await inspect(page, "admin-explain");
    const [server, result] = await row(page, "leads-delete").getByRole("cell").allInnerTexts();
    const { code, stdout } = await gateway.command("explain", "--user", "bob", "--tool", "delete_issue");
    assert.equal(code, 1);
    assert.match(stdout, /\bSERVER\b/);
    assert.ok(stdout.split("\n").some((line) => ["leads-delete", server, result].every((cell) => line.includes(cell))), stdout);

    await page.getByLabel("User").fill("alice");
    await press(page, button(page, "Explain"));
    assert.equal(await page.getByRole("status").innerText(), "Allowed.");
  });
});

test("a server's page has its health, rules, pin differences and processes", async (t) => {
  const program = { command: ["sh", "-c", 'echo warming up >&2; exec "$@"', "sh", ...statelessRust.stdio().command] };
  const remote = await statelessPython.http(t);
  const broken = { command: ["sh", "-c", "echo no licence >&2; exit 3"] };
  const { gateway } = await startInUse(t, { program, remote, broken, all: { bundle: ["tracker", "program"] } });
  assert.equal((await gateway.command("pin", "remote")).code, 0);
  const page = await signIn(t, gateway, ALICE, "/admin/servers");
  await comesToSay(page, /pinned/);
  await eventually(async () => {
    await page.reload();
    assert.match(await row(page, /^Issue tracker/).innerText(), /2026-07-28.*4\s+2\s+2/s);
    assert.match(await row(page, /^broken/).innerText(), /failing/);
  });
  await inspect(page, "admin-servers");

  await press(page, link(page, "Issue tracker"));
  assert.match(await row(page, /^delete_issue/).innerText(), /leads-delete/);
  assert.match(await row(page, /^echo\b/).innerText(), /short-texts\s+observes.*echoes/s);
  await inspect(page, "admin-server");

  await (await connect(t, gateway, "Editor", gateway.urlOf("remote"))).callTool("add_tool", { name: "unreviewed" });
  await page.goto(`${gateway.origin}/admin/servers/remote`);
  await press(page, button(page, "Check now: remote"));
  assert.match(await row(page, /^unreviewed/).innerText(), /withheld/);
  assert.match((await page.locator("ins").allInnerTexts()).join(), /unreviewed/);
  await inspect(page, "admin-server-pins");

  await (await connect(t, gateway, "Editor", gateway.urlOf("program"))).callTool("echo", { text: "Hi" });
  for (const [name, pattern] of Object.entries({ program: /bob\s+running.*warming up/s, broken: /failed its check.*no licence/s, all: /Members\s+tracker, program/ })) {
    await page.goto(`${gateway.origin}/admin/servers/${name}`);
    await comesToSay(page, pattern);
    await inspect(page, `admin-server-${name}`);
  }
});

test("an administrator revokes, removes, disables and invites, by keyboard", async (t) => {
  const { gateway, client } = await startInUse(t);
  const page = await signIn(t, gateway, ALICE, "/admin/grants");
  const isCutOff = (client) => assert.rejects(client.callTool("delete_issue"), { status: 401 });
  await inspect(page, "admin-grants");
  await press(page, button(page, "Revoke: bob"));
  await isCutOff(client);

  const editor = await connect(t, gateway, "Editor");
  await press(page, link(page, "Clients"));
  await inspect(page, "admin-clients");
  await type(page, page.getByRole("search").getByRole("textbox"), "edit");
  await press(page, button(page, "Search"));
  assert.equal(await page.getByRole("rowheader").count(), 1);
  await press(page, button(page, "Remove: Editor"));
  await isCutOff(editor);

  const terminal = await connect(t, gateway, "Terminal");
  await press(page, link(page, "Users"));
  await press(page, button(page, "Disable: bob"));
  assert.match(await row(page, /^bob/).innerText(), /disabled/);
  await isCutOff(terminal);

  await tabTo(page, page.getByText("Invite a local user"));
  await page.keyboard.press("Enter");
  await type(page, page.getByLabel("Username"), "carol");
  await inspect(page, "admin-users");
  await press(page, button(page, "Create link"));
  await inspect(page, "admin-link");
  const [invitation, carol] = [await page.locator("pre").innerText(), (await openPage(t, browser)).page];
  await carol.goto(invitation);
  await inspect(carol, "password-invited");
  await carol.getByLabel("New password").fill("a password of her own");
  await press(carol, button(carol, "Save password"));
  await heading(carol, "Your servers").waitFor();
  assert.equal((await carol.goto(invitation)).status(), 403);

  const acts = (await gateway.trail("--kind", "admin")).filter(({ reason }) => reason?.includes("by alice in the console"));
  assert.deepEqual(acts.map(({ method }) => method).slice(0, 4), ["grant revoke", "client remove", "user disable", "user add"]);
});

test("markup in the name of a client or a tool stays text, and a long word wraps", async (t) => {
  const name = `<img src=x><i>"Hi"</i> ${"W".repeat(60)}`;
  const gateway = await startGateway(t, await statelessPython.http(t), "", 'admins = ["user:alice"]');
  const application = await registerApplication(t, gateway, name);
  const callback = await new Person().authorize(application.authorizationUrl);
  const { access_token } = await application.redeem(callback.searchParams.get("code"));
  const client = await typescript2.connectWithHeaders(t, { url: gateway.url, headers: { authorization: `Bearer ${access_token}` } });
  await client.callTool("add_tool", { name });
  await client.callTool(name, { text: "Hi" });

  const page = await signIn(t, gateway, ALICE, "/");
  for (const path of ["/account", "/admin", "/admin/servers/tracker", "/admin/clients", "/admin/grants", "/admin/audit"]) {
    await page.goto(gateway.origin + path);
    await comesToSay(page, new RegExp(name));
    assert.equal(await page.locator("img, i").count(), 0, path);
    await inspect(page, `markup${path.replaceAll("/", "-")}`);
  }
});
