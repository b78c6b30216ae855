use std::path::Path;

use super::{Config, Overrides, Source};
use crate::policy::Policy;

const SERVER: &str = "[servers.a]\nurl = 'http://127.0.0.1:1/mcp'\n";

fn load(text: &str) -> Result<Config, String> {
    let config =
        Config::parse(Source::file(Path::new("dir/m.toml"), text), text, Overrides::default());
    let config = config.map_err(|error| error.to_string())?;
    for server in &config.servers {
        Policy::new(&config, server).map_err(|error| error.to_string())?;
    }
    Ok(config)
}

#[test]
fn a_file_as_people_save_it_works_like_a_clean_one() {
    let config = load(
        &format!("\u{feff}public_url = 'HTTPS://Gw.Example:443/'\n{SERVER}path = 'x/mcp/'")
            .replace('\n', "\r\n"),
    )
    .unwrap();
    assert_eq!(config.site.url(&config.servers[0].path), "https://gw.example/x/mcp");
    assert_eq!(config.data_dir, Path::new("dir/mcpgate-data"));
}

#[test]
fn errors_name_the_line_and_the_cause() {
    // Each follows the two lines of `SERVER`.
    for (text, expected) in [
        ("alow = []", "3: unknown key `alow`; did you mean `allow`?"),
        ("allow = ['eng']", "3: `eng` names nobody"),
        ("timeout = '15M'", "3: `15M` is not a duration"),
        ("max_request = 'big'", "3: `big` is not a size"),
        ("path = '/token'", "1: the gateway uses `/token` itself"),
        ("headers = { Content-Length = '1' }", "1: the gateway sets"),
        ("auth = { type = 'bearer', token = { variable = 'X' } }", "3: a secret is a string"),
        ("[servers.b]\nurl = 'localhost:3000'", "4: this is not a URL"),
        ("[servers.b]\nurl = 'http://u:p@x.example'", "4: a URL cannot hold credentials"),
        ("[servers.b]\nurl = 'http://x.example'\npath = '/a/mcp'", "3: the server `a` already has"),
        ("[[rules]]\ntool = ['x']", "4: unknown key `tool`; did you mean `tools`?"),
        ("[[rules]]\ntools = ['x']", "3: this rule has no effect"),
        ("[[rules]]\ntools = []\nallow = []", "3: an empty list selects nothing"),
        ("[[rules]]\nunless = ['*']\nallow = []", "3: `who` and `unless` select nobody"),
        (
            "[[rules]]\nmethods = ['tool/call']\nallow = []",
            "3: `tool/call` is no MCP method, nor in `extra_methods`; did you mean `tools/call`?",
        ),
        (
            "[[rules]]\ntools = ['x']\nmethods = ['prompts/get']\nallow = []",
            "3: none of these `methods` names a tool",
        ),
        ("[[rules]]\nallow = []\nredact = ['x']", "3: `redact` has no effect"),
        ("[[rules]]\nrequire = 'args.x =='", "3: `require` is not valid CEL"),
        ("[[rules]]\nrequire = 'arguments.x'", "3: `require` reads `arguments`"),
        (
            "[[rules]]\nrequire = 'tool.readonly'",
            "3: `require` reads `tool.readonly`, which does not exist; did you mean `read_only`?",
        ),
        ("[[limits]]\nrate = '0/min'", "4: `0/min` is not a budget"),
        ("[[limits]]\nrate = '1/month'", "3: a rate is per"),
        ("[[limits]]\nrate = '1/s'\nquota = '1/day'", "3: a limit has exactly one"),
        ("[[limits]]\nquota = '1/day'\nburst = 2", "3: `burst` has no effect"),
        (
            "[[limits]]\nname = 'x'\nrate = '1/s'\n[[limits]]\nname = 'x'\nrate = '1/s'",
            "6: the name `x` is used twice",
        ),
        ("[scopes.unused]", "3: no rule asks for the scope `unused`"),
        ("[clients.c]", "3: this client can do nothing"),
        (
            "[clients.c]\nredirect_uris = ['http://x.example/']",
            "3: `http://x.example/`: a redirect URI starts with https",
        ),
        ("[clients.c]\nsecret = 'x'\nservers = ['b']", "3: there is no server `b`"),
        ("[cimd]\nallow = ['github.com']", "4: anyone can publish on github.com"),
        ("allow = ['group:okta/eng']", "1: `group:okta/eng`: there is no provider `okta`"),
        ("[[rules]]\ndeny = ['client:claude']", "3: `client:claude`: no client of that id"),
        (
            "[clients.c]\ngrants = ['client_credentials']",
            "3: the `client_credentials` grant needs a `secret`",
        ),
        ("[providers.p]\ntype = 'google'\nclient_id = 'x'", "3: missing field `allow`"),
        (
            "[providers.p]\ntype = 'github'\nclient_id = 'x'\nallow = ['group:acme']",
            "3: `group:acme` is none of this provider's",
        ),
        (
            "[providers.p]\ntype = 'google'\nclient_id = 'x'\nallow = ['*']\ntrust_email = true",
            "3: `trust_email` is only for",
        ),
        (
            "[providers.p]\ntype = 'oidc'\nclient_id = 'x'\nallow = ['*']\nissuer = 'http://x.example'",
            "3: `issuer` must be an https",
        ),
        (
            "[providers.p]\ntype = 'entra'\nclient_id = 'x'\nallow = ['*']\nissuer = 'https://x.example/common/v2.0'",
            "3: this issuer admits every tenant",
        ),
    ] {
        let error = load(&format!("{SERVER}{text}")).unwrap_err();
        assert!(error.starts_with(&format!("dir/m.toml:{expected}")), "{error}");
    }
}

#[test]
fn unsafe_listeners_are_refused() {
    for (text, expected) in [
        ("listen = '0.0.0.0:8080'", "needs `public_url`"),
        ("public_url = 'http://gw.example'", "must start with https"),
        ("public_url = 'https://gw.example/mcp'", "without a path"),
        ("allowed_origins = ['*']", "without a path"),
        ("database = 'postgres://u:canary@db'", "needs `secret_keys`"),
    ] {
        let error = load(text).unwrap_err();
        assert!(error.contains(expected) && !error.contains("canary"), "{error}");
    }
    assert!(load("listen = '0.0.0.0:8080'\npublic_url = 'https://gw.example'").is_ok());
}
