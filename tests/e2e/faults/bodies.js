// JSON-RPC messages that parsers might disagree about.

const ESCAPES = { '"': '\\"', "\\": "\\\\", "/": "\\/", "\n": "\\n" };
const PROJECTS = ["ENG-1", "ENG-1", "ENG-1", "ENG-é😀", 'ENG-"\\', "ENG-\\", "ENG-\0", "ENG-\u2028/", "OPS-1", " ENG-1", 'x","project":"ENG-1'];
const COUNTS = ["1", "7", "100", "0", "-0", "-5", "1e2", "1.5", "99.999", "1E+1", "100.0", "0.1e-400", "-9007199254740993", "-1e308"];
const ODD_COUNTS = [
  ...["101", "1e3", "100.00000000000001", "100.000000000000000001", "9007199254740993", "18446744073709551617", "-18446744073709551617"],
  ...["1e400", "-1e400", "NaN", "-Infinity", "010", "0x10", "1_0", "+1", "1.", ".5", "１", '"5"', "true", "null", "[1]"],
];
const ODD_STRINGS = ['"\\ud800"', '"\\udc00\\ud800"', '"\\ud83d\\u0041"', '"\\x41"', '"\\u12"', '"\t"', "'a'", '"\\\\"', '"\\\\\\""', '"}]"'];
const ODD_SPACES = ["\f", "\v", "\u00a0", "\ufeff", "\0", "/**/", "//\n", ","];
const VARIANTS = [
  (key) => key,
  (key) => key,
  (key) => key.toUpperCase(),
  (key) => key[0].toUpperCase() + key.slice(1),
  (key) => key.replace("s", "ſ"),
  (key) => `${key}\0`,
  (key) => `${key} `,
  (key) => `${key}_`,
];

/** Returns the bytes of one message. */
export function generate({ below, pick, chance }) {
  const space = () => (below(1500) === 0 ? pick(ODD_SPACES) : chance(15) ? pick([" ", "\n", "\r\n", "\t", "  \r"]) : "");
  const hex = (unit) => `\\u${unit.charCodeAt().toString(16).padStart(4, "0")[chance(50) ? "toUpperCase" : "toString"]()}`;
  const spell = (char) => (chance(8) ? char.split("").map(hex).join("") : (ESCAPES[char] ?? (char < " " ? hex(char) : char)));
  const string = (text) => `"${[...text].map(spell).join("")}"`;
  const nest = (depth, inner) => `${"[".repeat(depth)}${inner}${"]".repeat(depth)}`;
  const decoy = () =>
    pick([
      () => object([["name", string("forbidden")], ["project", string("OPS-1")]]),
      () => string('"},"method":"tools/call","params":{"name":"forbidden"'),
      () => nest(pick([1, 20, 120, 124, 125, 126, 127, 200]), '"]"'),
      () => pick(ODD_STRINGS),
      () => pick(ODD_COUNTS),
    ])();

  /** Each member is a key, a value and perhaps a rival value, which may come too under the same key or one like it. */
  function object(members) {
    const all = [];
    const add = (key, value) => all.splice(below(all.length + 1), 0, `${space()}${string(key)}${space()}:${space()}${value}${space()}`);
    for (const [key, value, rival] of members) {
      if (!rival || !chance(1)) add(key, value);
      if (rival && chance(5)) add(pick(VARIANTS)(key), rival);
    }
    if (chance(10)) add(pick(["extra", "__proto__", "", "é"]), decoy());
    return `{${all.join(",")}}`;
  }

  const args = object([
    ["project", string(pick(PROJECTS)), string("OPS-2")],
    ["options", object([["count", pick(chance(85) ? COUNTS : ODD_COUNTS), "1000"]]), '{"count":1000}'],
  ]);
  const name = chance(85) ? pick(["create", "create", "créer😀", 'a"b\\']) : pick(["forbidden", "Forbidden", "forbidden\0", "create "]);
  const params = object([["name", string(name), string("forbidden")], ["arguments", args, '{"project":"OPS-3"}']]);
  const method = chance(92) ? pick(["tools/call", "tools/call", "prompts/get"]) : pick(["Tools/Call", "tools/call ", "tools\\/call", "ping"]);
  const message = object([
    ["jsonrpc", string("2.0")],
    ["id", "1"],
    ["method", string(method), string("ping")],
    ["params", params, '{"name":"forbidden"}'],
  ]);
  const bytes = Buffer.from(chance(96) ? space() + message + space() : pick([`[${message}]`, message + message, `\ufeff${message}`]));
  if (chance(4)) bytes[below(bytes.length)] = pick([0xc0, 0xed, 0xff, 0x22, 0x5c, 0x7d, 0x00]);
  return bytes;
}
