//! What a child can reach of the gateway. These need a kernel with mount namespaces and Landlock.
#![cfg(target_os = "linux")]

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

/// Tries each way in, and prints the names of those that worked.
const PROBE: &str = r#"
gateway=$(cut -d ' ' -f 4 /proc/$PPID/stat)
can() { name=$1; shift; "$@" >/dev/null 2>&1 && printf '%s ' "$name"; }
has() { test "$(head -c 1 "$1" | wc -c)" = 1; }
echo "reached: $(
  can key has $TOP/mcpgate-data/key
  can lock test -w $TOP/mcpgate-data/lock -a -z "$(sh -c ": >>$TOP/mcpgate-data/lock" 2>&1)"
  can config has $TOP/mcpgate.toml
  can secret has $TOP/secret
  can hidden has $TOP/private/note
  can output has $TOP/stdout
  can neighbour has ../shared/note
  can detour has /proc/$gateway/root$TOP/mcpgate.toml
  can environment has /proc/$gateway/environ
  can signal kill -0 $gateway
  can trust sh -c "echo >>$TOP/ca.pem"
  can pins sh -c "echo >>$TOP/mcpgate.lock"
  can authority has $TOP/ca.pem
  can document has $TOP/documents/note
  can own touch note
)." >&2"#;

async fn start(config: &str) -> (Program, Gate) {
    let (program, mut gate) = (Program::start(&["handshake"]).await, Gate::new().await);
    std::fs::set_permissions(gate.path(""), std::fs::Permissions::from_mode(0o755)).unwrap();
    for directory in ["documents", "private", "mcpgate-data/servers/a/shared"] {
        std::fs::create_dir_all(gate.path(directory)).unwrap();
        gate.write(&format!("{directory}/note"), "text");
    }
    gate.write("secret", "s3cret");
    gate.write("mcpgate-data/key", "k".repeat(32));
    let env =
        format!("env = {{ TOP = '{}', S = {{ file = 'secret' }} }}\n", gate.path("").display());
    gate.write("ca.pem", Certificate::generate().pem);
    gate.configure("outbound.ca_file = 'ca.pem'", &(program.command_after(PROBE) + &env + config))
        .await;
    gate.serve().await;
    let token = gate.newcomer("alice", "").await;
    gate.call(&token, "pid").await.result();
    (program, gate)
}

async fn reached(gate: &Gate) -> String {
    eventually(async || {
        Some(gate.read("log").split_once("reached: ")?.1.split_once('.')?.0.trim().to_owned())
    })
    .await
}

#[tokio::test]
async fn a_child_reaches_ordinary_files_and_nothing_of_the_gateways() {
    for sandbox in ["auto", "namespace", "landlock"] {
        let (_program, gate) = start(&format!("sandbox = '{sandbox}'\nhide = ['private']")).await;
        assert_eq!(reached(&gate).await, "authority document own", "{sandbox}");
    }
    let (_program, gate) = start("sandbox = 'off'").await;
    let reached = reached(&gate).await;
    assert!(
        reached.starts_with("key lock config secret hidden output neighbour")
            && reached.contains("trust pins")
    );
}

#[tokio::test]
async fn a_config_that_is_saved_by_renaming_or_linking_is_never_within_reach() {
    let (program, gate) = start("sandbox = 'namespace'").await;
    let as_child_sees =
        format!("/proc/{}/root{}", program.process().await.pid, gate.path("").display());
    let can_open = |name: &str| {
        std::fs::File::options()
            .append(true)
            .create(true)
            .open(format!("{as_child_sees}/{name}"))
            .is_ok()
    };
    gate.write("new", gate.read("mcpgate.toml"));
    std::fs::rename(gate.path("new"), gate.path("mcpgate.toml")).unwrap();
    assert!(!can_open("mcpgate.toml") && can_open("documents/new"));

    gate.write("linked.toml", gate.read("mcpgate.toml"));
    std::os::unix::fs::symlink("linked.toml", gate.path("new")).unwrap();
    std::fs::rename(gate.path("new"), gate.path("mcpgate.toml")).unwrap();
    assert!(!can_open("mcpgate.toml") && !can_open("linked.toml"));
}

#[tokio::test]
async fn run_as_changes_the_account_or_says_why_it_cannot() {
    if !nix::unistd::geteuid().is_root() {
        let home = Home::new();
        home.write("mcpgate.toml", "[servers.a]\ncommand = ['x']\nrun_as = 'root'");
        return assert!(
            home.exits(1, "serve --listen 127.0.0.1:0")
                .await
                .contains("needs the gateway to run as root")
        );
    }
    for sandbox in ["namespace", "landlock"] {
        let (program, gate) =
            start(&format!("sandbox = '{sandbox}'\nhide = ['private']\nrun_as = 'nobody'")).await;
        assert_eq!(reached(&gate).await, "authority document own");
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", program.process().await.pid))
                .unwrap();
        assert!(
            status.contains("Uid:\t65534\t65534\t65534")
                && status.contains("CapEff:\t0000000000000000"),
            "{status}"
        );
    }
}
