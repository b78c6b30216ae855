//! Sealing: authenticated encryption of the values that we hand out and must recognise later.
//!
//! Each purpose has its own key, derived from the secret key, so that no sealed value works in
//! another role. Keys never enter the database.

pub mod file;
pub mod jwt;
mod signing;

use std::path::Path;

use anyhow::Context;
use aws_lc_rs::{
    aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hkdf::{HKDF_SHA256, Prk, Salt},
};
use base64::prelude::*;
use serde::{Serialize, de::DeserializeOwned};

use crate::model::{Digest, Secret, Time, random_bytes};

pub const MIN_KEY_LENGTH: usize = 32;
const KEY_ID_LENGTH: usize = 4;

macro_rules! purposes {
    ($($(#[$doc:meta])* $purpose:ident = $label:literal,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Purpose { $($(#[$doc])* $purpose,)* }

        /// These go into the derived keys: changing one voids what was sealed under it.
        const LABELS: &[&str] = &[$($label,)*];
    };
}

purposes! {
    AccessToken = "access token",
    RefreshToken = "refresh token",
    Code = "authorization code",
    /// A checked authorization request, in the consent form.
    Consent = "consent",
    /// Where a sign-in leads.
    Errand = "errand",
    /// Ties a form to the browser that was shown it.
    Form = "form",
    /// Marks a browser in which a user has signed in before.
    Device = "device",
    /// The link that creates the first administrator.
    Setup = "setup",
    McpSession = "mcp session",
    RequestState = "request state",
    PersonalToken = "personal token",
    /// A sign-in that is under way at a provider.
    Login = "login",
    /// A provider's token, kept for `recheck`.
    ProviderToken = "provider token",
    /// A sign-in that has passed the password and waits for a code.
    SecondFactor = "second factor",
    TotpSecret = "totp secret",
    /// A person's own credential for a server.
    Connection = "connection",
    /// A connection that is under way at a server's authorization server.
    Connecting = "connecting",
    /// Names whom a link to connect is for.
    Invitation = "invitation",
    /// A consent that waits for the person to connect.
    Decision = "decision",
    /// Where a bundle's list goes on.
    Cursor = "cursor",
    /// What the gateway keeps for itself.
    Own = "own secret",
    /// The link at which a local user chooses a password.
    PasswordLink = "password link",
    /// Lets `doctor` see what reaches the gateway.
    Probe = "probe",
}

struct Key {
    id: [u8; KEY_ID_LENGTH],
    fingerprint: Digest,
    by_purpose: Vec<LessSafeKey>,
    signing: signing::SigningKey,
}

impl Key {
    fn derive(secret: &Secret) -> Self {
        let root = Salt::new(HKDF_SHA256, b"mcpgate").extract(secret.expose().as_bytes());
        let identity = expand(&root, "fingerprint");
        let mut seeds = (0..8).map(|attempt| expand(&root, &format!("signing key {attempt}")));
        let cipher = |label: &&str| {
            let key = UnboundKey::new(&AES_256_GCM_SIV, &expand(&root, label));
            LessSafeKey::new(key.expect("32 bytes are an AES-256 key"))
        };
        Self {
            id: std::array::from_fn(|i| identity[i]),
            fingerprint: Digest::of(identity),
            by_purpose: LABELS.iter().map(cipher).collect(),
            signing: seeds
                .find_map(|seed| signing::SigningKey::from_seed(&seed))
                .expect("nearly every seed is a key"),
        }
    }
}

fn expand(root: &Prk, label: &str) -> [u8; 32] {
    let mut bytes = [0; 32];
    root.expand(&[label.as_bytes()], HKDF_SHA256)
        .and_then(|output| output.fill(&mut bytes))
        .expect("HKDF yields one block");
    bytes
}

/// The first key seals; all of them open.
pub struct Keys {
    first: Key,
    older: Vec<Key>,
}

impl Keys {
    pub fn new(first: &Secret, older: &[Secret]) -> Self {
        Self { first: Key::derive(first), older: older.iter().map(Key::derive).collect() }
    }

    /// Reads the keys in `file`, which is created first if `may_create` and it is missing.
    pub fn from_file(file: &Path, may_create: bool) -> anyhow::Result<Self> {
        let secrets = file::read(file, may_create)?;
        let (first, older) = secrets.split_first().context("there is no key")?;
        Ok(Self::new(first, older))
    }

    /// What the database remembers of each key, the sealing one first.
    pub fn fingerprints(&self) -> impl Iterator<Item = &Digest> {
        self.all().map(|key| &key.fingerprint)
    }

    /// Seals `plain` so that it opens only for the same `purpose` and `owner`.
    pub fn seal(&self, purpose: Purpose, owner: &[u8], plain: &[u8]) -> String {
        self.seal_with(random_bytes(), purpose, owner, plain)
    }

    /// Like [`Self::seal`], but equal input gives equal text. A repeated nonce gives away
    /// nothing else under GCM-SIV (RFC 8452 §9).
    pub fn seal_repeatably(&self, purpose: Purpose, owner: &[u8], plain: &[u8]) -> String {
        self.seal_with([0; NONCE_LEN], purpose, owner, plain)
    }

    pub fn open(&self, purpose: Purpose, owner: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(sealed).ok()?;
        let (id, rest) = bytes.split_first_chunk_mut::<KEY_ID_LENGTH>()?;
        let (nonce, cipher_text) = rest.split_first_chunk_mut::<NONCE_LEN>()?;
        let key = &self.all().find(|key| key.id == *id)?.by_purpose[purpose as usize];
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let length = key.open_in_place(nonce, Aad::from(owner), cipher_text).ok()?.len();
        bytes.drain(..KEY_ID_LENGTH + NONCE_LEN);
        bytes.truncate(length);
        Some(bytes)
    }

    /// The same value under the first key. It keeps its nonce, by which the store knows it.
    pub fn reseal(&self, purpose: Purpose, owner: &[u8], sealed: &str) -> Option<String> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(sealed).ok()?;
        let nonce = *bytes.get(KEY_ID_LENGTH..)?.first_chunk()?;
        Some(self.seal_with(nonce, purpose, owner, &self.open(purpose, owner, sealed.as_bytes())?))
    }

    /// The fingerprint of the key that sealed this, if it is one of ours.
    pub fn sealer_of(&self, sealed: &str) -> Option<&Digest> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(sealed).ok()?;
        self.all().find(|key| bytes.starts_with(&key.id)).map(|key| &key.fingerprint)
    }

    /// Seals a value that stops opening at `expires_at`.
    pub fn seal_value<T: Serialize>(
        &self,
        purpose: Purpose,
        owner: &[u8],
        expires_at: Time,
        value: &T,
    ) -> String {
        let json = serde_json::to_vec(&(expires_at.0, value)).unwrap_or_default();
        self.seal(purpose, owner, &json)
    }

    pub fn open_value<T: DeserializeOwned>(
        &self,
        purpose: Purpose,
        owner: &[u8],
        now: Time,
        sealed: &str,
    ) -> Option<T> {
        let json = self.open(purpose, owner, sealed.as_bytes())?;
        let (expires_at, value): (i64, T) = serde_json::from_slice(&json).ok()?;
        (now < Time(expires_at)).then_some(value)
    }

    fn seal_with(
        &self,
        nonce: [u8; NONCE_LEN],
        purpose: Purpose,
        owner: &[u8],
        plain: &[u8],
    ) -> String {
        let mut cipher_text = plain.to_vec();
        self.first.by_purpose[purpose as usize]
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(owner),
                &mut cipher_text,
            )
            .expect("nothing that we seal nears the cipher's limit of 64 GiB");
        BASE64_URL_SAFE_NO_PAD.encode([&self.first.id[..], &nonce, &cipher_text].concat())
    }

    fn all(&self) -> impl Iterator<Item = &Key> {
        std::iter::once(&self.first).chain(&self.older)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret(letter: &str) -> Secret {
        letter.repeat(32).into()
    }

    #[test]
    fn a_value_opens_only_for_its_key_purpose_and_owner() {
        let keys = Keys::new(&secret("a"), &[]);
        let sealed = keys.seal(Purpose::Code, b"alice", b"text");
        let open = |keys: &Keys, purpose, owner| keys.open(purpose, owner, sealed.as_bytes());
        assert_eq!(open(&keys, Purpose::Code, b"alice").unwrap(), b"text");
        assert_eq!(open(&keys, Purpose::AccessToken, b"alice"), None);
        assert_eq!(open(&keys, Purpose::Code, b"bob"), None);
        assert_eq!(open(&Keys::new(&secret("b"), &[]), Purpose::Code, b"alice"), None);
        assert!(open(&Keys::new(&secret("b"), &[secret("a")]), Purpose::Code, b"alice").is_some());
    }

    #[test]
    fn no_altered_or_shortened_value_opens() {
        let keys = Keys::new(&secret("a"), &[]);
        let sealed = keys.seal(Purpose::Code, b"", b"text").into_bytes();
        for at in 0..sealed.len() {
            let mut altered = sealed.clone();
            altered[at] = if altered[at] == b'A' { b'B' } else { b'A' };
            assert_eq!(keys.open(Purpose::Code, b"", &altered), None);
            assert_eq!(keys.open(Purpose::Code, b"", &sealed[..at]), None);
        }
    }

    #[test]
    fn a_value_expires() {
        let keys = Keys::new(&secret("a"), &[]);
        let sealed = keys.seal_value(Purpose::Setup, b"", Time(10), &7);
        assert_eq!(keys.open_value(Purpose::Setup, b"", Time(9), &sealed), Some(7));
        assert_eq!(keys.open_value::<u8>(Purpose::Setup, b"", Time(10), &sealed), None);
    }
}
