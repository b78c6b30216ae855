// A person at a minimal browser: cookies, redirects and forms. The tests of the pages use Chromium.

import assert from "node:assert/strict";
import { ALICE } from "./gateway.js";

export class Person {
  /** The HTML of each consent page that she has allowed. */
  consents = [];
  #cookies = new Map();
  #user;
  #ticks;
  #secret;

  /** `ticks` are the optional scopes that she adds when she consents, and `secret` is her API key. */
  constructor({ user = ALICE, ticks = [], secret } = {}) {
    this.#user = user;
    this.#ticks = ticks;
    this.#secret = secret;
  }

  /** Signs in if asked, allows, and returns the URL at which she ends up. */
  async authorize(url) {
    const { username, password } = this.#user;
    let page = await this.#open(new URL(url));
    if (page.html.includes('action="/signin"')) page = await this.#submit(page, "/signin", Object.entries({ username, password }));
    for (const scope of this.#ticks) {
      assert.ok(page.html.includes(`type="checkbox" name="also" value="${scope}"`), `no box for ${scope}: ${page.html}`);
    }
    this.consents.push(page.html);
    const choices = [...this.#ticks.map((scope) => ["also", scope]), ["decision", "allow"]];
    page = await this.#submit(page, "/authorize", choices);
    if (page.html.includes('name="secret"')) page = await this.#submit(page, page.url.pathname, [["secret", this.#secret]]);
    return page.url;
  }

  #submit(page, action, fields) {
    const [form] = page.html.match(new RegExp(`<form[^>]* action="${action}".*?</form>`, "s")) ?? [];
    assert.ok(form, `no form for ${action}: ${page.html}`);
    const hidden = [...form.matchAll(/type="hidden" name="(\w+)" value="([^"]*)"/g)].map((match) => match.slice(1));
    const body = new URLSearchParams([...hidden, ...fields]);
    return this.#open(new URL(action, page.url), { method: "POST", body, headers: { origin: page.url.origin } });
  }

  async #open(url, init = {}) {
    const cookie = [...this.#cookies.values()].join("; ");
    const response = await fetch(url, { ...init, headers: { ...init.headers, cookie }, redirect: "manual" });
    for (const header of response.headers.getSetCookie()) {
      this.#cookies.set(header.split("=")[0], header.split(";")[0]);
    }
    const [html, location] = [await response.text(), response.headers.get("location")];
    if (location) return this.#open(new URL(location, url));
    assert.equal(response.status, 200, `${url}: ${html}`);
    return { url, html };
  }
}
