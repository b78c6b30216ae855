// What the conformance suite finds directly but not through the gateway, by revision and route, and why.

const because = (reason, names) => Object.fromEntries(names.map((name) => [name, reason]));

// Nothing fails in these: the suite notes the answer, and leaves out the checks that need a stream.
const ANSWERED_BY_THE_GATEWAY = {
  ...because("A call that sends nothing before its result is answered as JSON, so there is no stream to look at.", [
    "server-sse-multiple-streams/server-sse-streams-functional",
  ]),
  ...because("The fixture has no stream of its own to close, and the gateway's streams cannot be resumed.", ["server-sse-polling"]),
};

/** These may pass. Any other exception that is not needed fails the test. */
export const DEPENDING_ON_TIMING = because(
  "A handshake server never says that it has finished asking, so a round trip carries only the requests that have arrived.",
  ["input-required-result-multiple-input-requests"],
);

const TO_A_HANDSHAKE_SERVER = {
  ...because("A handshake server's requests have no names, so the gateway cannot use the key that the suite expects.", [
    "input-required-result-basic-elicitation",
    "input-required-result-ignore-extra-params",
  ]),
  ...DEPENDING_ON_TIMING,
  ...because("The handshake revisions have no error for a missing capability. The server reports a failed tool.", [
    "server-stateless/sep-2575-server-rejects-undeclared-capability",
    "server-stateless/sep-2575-missing-capability-http-400",
  ]),
  ...because("Tasks do not cross between eras.", [
    "tasks-capability-negotiation",
    "tasks-dispatch-and-envelope",
    "tasks-lifecycle",
    "tasks-mrtr-composition",
    "tasks-mrtr-input",
    "tasks-request-headers",
    "tasks-request-state-removal",
    "tasks-required-task-error",
    "tasks-wire-fields",
  ]),
};

export const EXCEPTIONS = {
  "2025-11-25": {
    http: {},
    stdio: ANSWERED_BY_THE_GATEWAY,
    "bridged-http": ANSWERED_BY_THE_GATEWAY,
    "bridged-stdio": ANSWERED_BY_THE_GATEWAY,
  },
  "2026-07-28": {
    http: {},
    stdio: {},
    "bridged-http": TO_A_HANDSHAKE_SERVER,
    "bridged-stdio": TO_A_HANDSHAKE_SERVER,
  },
};
