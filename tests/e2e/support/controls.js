// The controls of a page, found by what a person reads.

export const button = (page, name) => page.getByRole("button", { name, exact: true });
export const heading = (page, name) => page.getByRole("heading", { level: 1, name });

/** Fills in and submits a form that takes a username and a password. */
export async function enter(page, { username, password }, action = "Sign in") {
  await page.getByLabel("Username").fill(username);
  await page.getByLabel("Password").fill(password);
  await button(page, action).click();
}
