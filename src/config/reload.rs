//! What differs between two readings of the config, and what follows from that.

use std::{fs, path::PathBuf};

use super::{Config, Server, Tls};
use crate::model::Digest;

const NEED_A_RESTART: [&str; 9] = [
    "public_url",
    "listen",
    "data_dir",
    "database",
    "redis",
    "workers",
    "drain_timeout",
    "metrics",
    "tracing",
];
/// The keys of a server that only say who may do what there.
const OF_POLICY: [&str; 8] =
    ["allow", "clients", "extra_methods", "limits", "path", "personal_tokens", "rules", "title"];
/// The top-level keys that can take access away.
const OF_ACCESS: [&str; 9] = [
    "allowed_origins",
    "cimd",
    "clients",
    "local",
    "personal_tokens",
    "providers",
    "registration",
    "rules",
    "scopes",
];

/// The settings that only a start takes up, as they were then.
pub struct Startup([Digest; NEED_A_RESTART.len()]);

impl Startup {
    pub fn of(config: &Config) -> Self {
        Self(NEED_A_RESTART.map(|key| config.source.digest(&[key], &[])))
    }

    /// Puts those of `running` back into `new`, and names the ones that differed.
    pub fn hold(&self, new: &mut Config, running: &Config) -> Vec<&'static str> {
        let pairs = self.0.iter().zip(Self::of(new).0);
        let mut changed: Vec<_> = NEED_A_RESTART
            .into_iter()
            .zip(pairs)
            .filter_map(|(key, (then, now))| (*then != now).then_some(key))
            .collect();
        match (&new.tls, &running.tls) {
            (None, None) | (Some(Tls::Files(_)), Some(Tls::Files(_))) => {}
            (Some(Tls::Acme(now)), Some(Tls::Acme(then))) if now == then => {}
            _ => {
                changed.push("tls");
                new.tls = running.tls.clone();
            }
        }
        (new.site, new.listen) = (running.site.clone(), running.listen);
        (new.data_dir, new.database) = (running.data_dir.clone(), running.database.clone());
        changed
    }
}

impl Config {
    /// Every file that the gateway reads because of this config.
    pub fn files(&self) -> Vec<PathBuf> {
        let keys = self.key_pairs().map(|pair| self.source.path(&pair.key));
        let own = self.lock_file().into_iter().chain(self.key_file());
        self.source
            .files()
            .iter()
            .cloned()
            .chain(self.trusted_files())
            .chain(keys)
            .chain(own)
            .collect()
    }

    /// Those that are no secret, but that nobody else may change.
    pub fn trusted_files(&self) -> Vec<PathBuf> {
        let key_sets = self.clients.values().filter_map(|client| client.jwks_file.as_ref());
        let named =
            self.key_pairs().map(|pair| &pair.cert).chain(key_sets).chain(&self.outbound.ca_file);
        named.map(|path| self.source.path(path)).collect()
    }

    /// While this stays the same, a server's processes and sessions can be kept.
    pub fn digest_of_reach(&self, server: &Server) -> Digest {
        let table = self.source.digest(&["servers", &server.name], &OF_POLICY);
        let hidden = server.program().map(|_| [self.private_files(), self.trusted_files()]);
        let identity = server.remote().and_then(|remote| remote.identity.as_ref());
        let certificate = identity.and_then(|pair| fs::read(self.source.path(&pair.cert)).ok());
        Digest::of(format!("{table:?} {hidden:?} {certificate:?}"))
    }

    /// One for each server. While it stays the same, nobody's access to that server has changed.
    pub fn digests_of_terms(&self) -> Vec<Digest> {
        let shared = OF_ACCESS.map(|key| self.source.digest(&[key], &[]));
        let own = |server: &Server| {
            let policy = self.source.digest(&["servers", &server.name], &["limits", "title"]);
            (policy, self.digest_of_reach(server))
        };
        let with_members = |server| {
            let members: Vec<_> = self.members_of(server).map(|member| own(member)).collect();
            Digest::of(format!("{shared:?} {:?} {members:?}", own(server)))
        };
        self.servers.iter().map(|server| with_members(server)).collect()
    }
}
