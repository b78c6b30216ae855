// Real Chromium, and the checks that every page must pass in it.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import axe from "axe-core";
import { chromium } from "playwright-core";

const FLAGS = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];
// 320 px is the width at which WCAG 1.4.10 forbids scrolling sideways.
const VIEWPORTS = { phone: { width: 320, height: 640 }, desktop: { width: 1280, height: 800 } };

export function launchChromium() {
  const directories = process.env.PATH.split(delimiter);
  const candidates = ["chromium", "chromium-browser"].flatMap((name) => directories.map((dir) => join(dir, name)));
  const executablePath = candidates.find((path) => existsSync(path));
  assert.ok(executablePath, "chromium is not on PATH");
  return chromium.launch({ executablePath, args: FLAGS });
}

/** A page with cookies of its own. `violations` collects the console's complaints about CSP. */
export async function openPage(t, browser) {
  const page = await browser.newPage({ viewport: VIEWPORTS.desktop });
  t.after(() => page.close());
  const violations = [];
  page.on("console", (message) => {
    if (/Content.Security.Policy/i.test(message.text())) violations.push(message.text());
  });
  return { page, violations };
}

/** Checks layout and accessibility at both widths in both themes, and saves them to $SCREENSHOTS. */
export async function inspect(page, name) {
  await page.waitForLoadState();
  await page.evaluate(axe.source);
  const backgrounds = new Set();
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    for (const [device, viewport] of Object.entries(VIEWPORTS)) {
      const view = `${name}-${device}-${colorScheme}`;
      await page.setViewportSize(viewport);
      if (process.env.SCREENSHOTS) {
        // Hiding the caret would inject a style, which the page's CSP reports.
        await page.screenshot({ path: join(process.env.SCREENSHOTS, `${view}.png`), fullPage: true, caret: "initial" });
      }
      const overflow = await page.locator("html").evaluate((html) => html.scrollWidth - html.clientWidth);
      assert.equal(overflow, 0, `${view} scrolls sideways by ${overflow} px`);
      // Preloading would fetch the stylesheet from script, which the page's CSP reports too.
      const { violations } = await page.evaluate(() => globalThis.axe.run({ preload: false }));
      const found = violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id} ${node.html} ${node.failureSummary}`));
      assert.deepEqual(found, [], `${view}: ${found.join("\n")}`);
    }
    backgrounds.add(await page.locator("body").evaluate((body) => globalThis.getComputedStyle(body).backgroundColor));
  }
  assert.equal(backgrounds.size, 2, `${name} looks the same in light and dark`);
}

/** Presses Tab until the control has the focus. */
export async function tabTo(page, control) {
  await control.waitFor();
  for (let presses = 0; presses < 60; presses++) {
    await page.keyboard.press("Tab");
    if (await control.evaluate((element) => element.matches(":focus-visible"))) return;
  }
  assert.fail(`Tab does not reach ${control}`);
}
