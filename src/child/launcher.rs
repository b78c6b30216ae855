//! The gateway's side: what a child is given, and starting it.

use std::{
    ffi::OsString,
    fs, io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    sync::{Arc, OnceLock},
};

use anyhow::Context;
use nix::{
    sys::signal::{Signal, killpg},
    unistd::{Pid, User, geteuid},
};
use parking_lot::Mutex;
use tokio::{
    net::unix::pipe,
    sync::{OwnedSemaphorePermit, oneshot},
};

use super::{Launch, Lines, SUPERVISE, Shield, Transcript};
use crate::{
    config::{Carrier, Config, ConfigError, Program, Sandbox, SecretSource, Server, USER_DIR},
    model::Secret,
};

/// What programs need in order to find themselves and whom to trust, and none of it secret.
const INHERITED: [&str; 12] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "LANG",
    "LC_ALL",
    "TZ",
    "TMPDIR",
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
];
const LONGEST_ERROR_LINE: usize = 64 << 10;
/// Blanking a shorter value would blank ordinary words.
const SHORTEST_SECRET: usize = 6;
const REMEMBERED_EXITS: usize = 5;

pub struct Launcher {
    server: Arc<Server>,
    /// With `{user_dir}` still in them.
    command: Vec<String>,
    cwd: String,
    env: Vec<Variable>,
    account: Option<User>,
    sandbox: Sandbox,
    /// With an account of its own, or where the only users are those of this machine.
    may_go_unshielded: bool,
    data_dir: PathBuf,
    hidden: Vec<PathBuf>,
    read_only: Vec<PathBuf>,
    shield: OnceLock<Shield>,
    transcripts: Mutex<Vec<Arc<Transcript>>>,
}

struct Variable {
    name: String,
    value: Secret,
    is_literal: bool,
}

/// A running server. Dropping `input` ends it, with all that it started.
pub struct Child {
    pub input: pipe::Sender,
    pub output: Lines,
    pub errors: Lines,
    pub transcript: Arc<Transcript>,
    pub exit: oneshot::Receiver<ExitStatus>,
}

impl Launcher {
    pub fn new(
        config: &Config,
        server: &Arc<Server>,
        program: &Program,
    ) -> Result<Self, ConfigError> {
        let source = &config.source;
        let absolute =
            |path: &Path| std::path::absolute(path).map_err(|error| source.whole().error(error));
        let base = absolute(&source.path(Path::new(".")))?;
        let anchor = |path: &str| match path.starts_with(USER_DIR) {
            true => path.to_owned(),
            false => {
                base.join(path).components().collect::<PathBuf>().to_string_lossy().into_owned()
            }
        };
        // Without a `cwd` the program runs elsewhere, and `node server.js` must still find its file.
        let anchor_word = |(index, word): (usize, &String)| {
            let is_path = match index {
                0 => word.contains('/'),
                _ => word.contains(['/', '.']) && base.join(word).exists(),
            };
            if is_path && program.cwd.is_none() && !word.starts_with('/') {
                anchor(word)
            } else {
                word.clone()
            }
        };
        let variable = |(name, written): &(String, toml::Spanned<SecretSource>)| {
            let (value, is_literal) = match written.get_ref() {
                SecretSource::Literal(text) => (text.clone(), true),
                _ => (source.secret(written, 1)?, false),
            };
            Ok(Variable { name: name.clone(), value, is_literal })
        };
        let account = program.run_as.as_ref().map(|name| {
            let user = User::from_name(name.get_ref()).ok().flatten();
            user.ok_or_else(|| {
                source.error(name, format!("this machine has no account `{}`", name.get_ref()))
            })
        });
        let hide = program.hide.iter().map(|path| source.path(path));
        Ok(Self {
            command: program.command.iter().enumerate().map(anchor_word).collect(),
            cwd: anchor(program.cwd.as_deref().unwrap_or(USER_DIR)),
            env: program.env.iter().map(variable).collect::<Result<_, _>>()?,
            account: account.transpose()?.filter(|user| user.uid != geteuid()),
            sandbox: program.sandbox,
            may_go_unshielded: program.run_as.is_some() || config.site.is_loopback,
            data_dir: absolute(&config.data_dir)?,
            hidden: config.private_files().into_iter().chain(hide).collect(),
            read_only: config.trusted_files(),
            shield: OnceLock::new(),
            transcripts: Mutex::default(),
            server: server.clone(),
        })
    }

    /// Finds out how children can be confined here, and returns what their operator should know.
    pub fn prepare(&self) -> anyhow::Result<Vec<&'static str>> {
        anyhow::ensure!(
            self.account.is_none() || geteuid().is_root(),
            "`run_as` needs the gateway to run as root"
        );
        let mut warnings = Vec::new();
        if self.shield()? == Shield::None && self.sandbox == Sandbox::Auto && self.account.is_none()
        {
            warnings.push("this system has neither mount namespaces nor Landlock, so the program can read the gateway's key and database; set `run_as`");
        }
        if !self.is_installed() {
            warnings.push(
                "the program is not on the gateway's PATH; install it, or give its whole path",
            );
        }
        if geteuid().is_root() && self.account.is_none() {
            warnings.push("the program runs as root; set `run_as`");
        }
        Ok(warnings)
    }

    fn is_installed(&self) -> bool {
        let own_path = self.env.iter().find(|variable| variable.name == "PATH");
        let path = own_path.map(|path| path.value.expose().into()).or(std::env::var_os("PATH"));
        let is_found = |program: &String| {
            std::env::split_paths(&path.unwrap_or_default())
                .any(|directory| directory.join(program).exists())
        };
        self.command.first().filter(|program| !program.contains('/')).is_none_or(is_found)
    }

    /// `owner` names the user's directory. `slot` is held until the child and its own are gone.
    pub fn spawn(
        &self,
        owner: &str,
        credential: Option<Secret>,
        slot: OwnedSemaphorePermit,
    ) -> anyhow::Result<Child> {
        let launch = self.launch(owner, self.shield()?)?;
        let (env, secrets) = self.environment(&launch.own_dir, credential);
        let mut command = launch.stage(SUPERVISE)?;
        command
            .env_clear()
            .envs(env)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().context("cannot start a process")?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((input, output), errors) = pipes.context("a pipe is missing")?;
        let (pid, (exited, exit)) = (child.id(), oneshot::channel());
        let transcript = Arc::new(Transcript::new(&self.server.name, owner, pid, secrets));
        let ending = self.remember(transcript.clone());
        // A thread, since it must go on when the workers' runtimes stop.
        std::thread::Builder::new().stack_size(64 << 10).spawn(move || {
            let status = child.wait();
            // In case the supervisor was killed before it could clean up.
            _ = killpg(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL);
            _ = ending
                .exit
                .set(status.as_ref().map_or_else(ToString::to_string, ToString::to_string));
            drop(slot);
            status.map(|status| exited.send(status))
        })?;
        Ok(Child {
            input: pipe::Sender::from_owned_fd(input.into())?,
            output: Lines::new(
                pipe::Receiver::from_owned_fd(output.into())?,
                self.server.max_response,
            ),
            errors: Lines::new(pipe::Receiver::from_owned_fd(errors.into())?, LONGEST_ERROR_LINE),
            transcript,
            exit,
        })
    }

    /// Of the children that run and the last few that have ended, oldest first.
    pub fn transcripts(&self) -> Vec<Arc<Transcript>> {
        self.transcripts.lock().clone()
    }

    fn remember(&self, transcript: Arc<Transcript>) -> Arc<Transcript> {
        let (mut all, has_ended) =
            (self.transcripts.lock(), |child: &Transcript| child.exit.get().is_some());
        let surplus =
            all.iter().filter(|child| has_ended(child)).count().saturating_sub(REMEMBERED_EXITS);
        all.extract_if(.., |child| has_ended(child)).take(surplus).for_each(drop);
        all.push_mut(transcript).clone()
    }

    /// Each way is rehearsed once, since a failed attempt can leave a process half confined.
    fn shield(&self) -> anyhow::Result<Shield> {
        if let Some(shield) = self.shield.get() {
            return Ok(*shield);
        }
        // Otherwise any process of this user could read our environment and memory.
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_dumpable(false)?;
        let rehearse = |shield| {
            anyhow::ensure!(cfg!(target_os = "linux"), "this `sandbox` needs Linux");
            let launch =
                Launch { command: Vec::new(), cwd: "/".into(), ..self.launch(SHARED, shield)? };
            // The supervisor ends its child when this closes.
            let (input, _open) = io::pipe()?;
            let output = launch.stage(SUPERVISE)?.env_clear().stdin(input).output()?;
            anyhow::ensure!(
                output.status.success(),
                "{}",
                String::from_utf8_lossy(&output.stderr).trim()
            );
            Ok(shield)
        };
        let shield = match self.sandbox {
            Sandbox::Off => Shield::None,
            Sandbox::Namespace => rehearse(Shield::Namespace)?,
            Sandbox::Landlock => rehearse(Shield::Landlock)?,
            Sandbox::Auto => {
                // What fails here would fail both rehearsals, and is no reason to go unshielded.
                self.launch(SHARED, Shield::None)?;
                rehearse(Shield::Namespace)
                    .or_else(|_| rehearse(Shield::Landlock))
                    .or_else(|error| match self.may_go_unshielded {
                        true => Ok(Shield::None),
                        false => Err(error.context(r#"this system cannot hide the gateway's key from the program; set `run_as`, or `sandbox = "off"`"#)),
                    })?
            }
        };
        tracing::debug!(server = self.server.name, ?shield, "chose how to confine the program");
        Ok(*self.shield.get_or_init(|| shield))
    }

    fn launch(&self, owner: &str, shield: Shield) -> anyhow::Result<Launch> {
        let (data_dir, own_dir) =
            self.make_own_dir(owner).context("cannot make the program's directory")?;
        let expand = |text: &String| text.replace(USER_DIR, &own_dir.to_string_lossy());
        // The first lines that the gateway prints hold the link that creates an administrator.
        let own_output = ["/proc/self/fd/1", "/proc/self/fd/2"].map(PathBuf::from);
        let paths = self.hidden.iter().chain(own_output.iter().filter(|path| path.is_file()));
        // A lock file may come later.
        let to_come = |path: &PathBuf| {
            Some(
                std::path::absolute(path)
                    .ok()?
                    .parent()?
                    .canonicalize()
                    .ok()?
                    .join(path.file_name()?),
            )
        };
        let mut hidden: Vec<_> =
            paths.filter_map(|path| path.canonicalize().ok().or_else(|| to_come(path))).collect();
        anyhow::ensure!(
            !hidden.iter().any(|path| data_dir.starts_with(path)),
            "`hide` cannot cover `data_dir`, which holds the program's own directory"
        );
        hidden.retain(|path| !path.starts_with(&data_dir));
        hidden.sort();
        hidden.dedup_by(|inner, outer| inner.starts_with(outer));
        let is_shown =
            |path: &PathBuf| !hidden.iter().chain([&data_dir]).any(|cover| path.starts_with(cover));
        let read_only =
            self.read_only.iter().flat_map(|path| path.canonicalize()).filter(is_shown).collect();
        // Both where a file is named and where its links lead, since either can be replaced.
        let files = self.hidden.iter().chain(&self.read_only).filter(|path| !path.is_dir());
        let places = files.flat_map(|file| [to_come(file), file.canonicalize().ok()]).flatten();
        let frozen =
            places.filter_map(|file| Some(file.parent()?.to_owned())).filter(is_shown).collect();
        Ok(Launch {
            command: self.command.iter().map(expand).collect(),
            cwd: expand(&self.cwd).into(),
            account: self.account.as_ref().map(|user| (user.uid.as_raw(), user.gid.as_raw())),
            frozen,
            read_only,
            own_dir,
            data_dir,
            hidden,
            shield,
        })
    }

    /// Returns `data_dir` and the owner's directory in it.
    fn make_own_dir(&self, owner: &str) -> io::Result<(PathBuf, PathBuf)> {
        let make =
            |path: &Path, mode| fs::DirBuilder::new().recursive(true).mode(mode).create(path);
        make(&self.data_dir, 0o700)?;
        let data_dir = self.data_dir.canonicalize()?;
        let parent = data_dir.join("servers").join(&self.server.name);
        let name: String = form_urlencoded::byte_serialize(owner.as_bytes()).collect();
        let own_dir = parent.join(name);
        make(&parent, 0o711)?;
        make(&own_dir, 0o700)?;
        if let Some(user) = &self.account {
            std::os::unix::fs::lchown(&own_dir, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
            // The account must pass through; each file in there is for the gateway alone.
            fs::set_permissions(&data_dir, fs::Permissions::from_mode(0o711))?;
        }
        Ok((data_dir, own_dir))
    }

    /// The variables, and those of their values that must reach no log.
    fn environment(
        &self,
        own_dir: &Path,
        credential: Option<Secret>,
    ) -> (Vec<(&str, OsString)>, Vec<Secret>) {
        let mut env: Vec<_> =
            INHERITED.iter().filter_map(|name| Some((*name, std::env::var_os(name)?))).collect();
        if let Some(user) = &self.account {
            let home = if user.dir.is_dir() { &user.dir } else { own_dir };
            env.extend([
                ("HOME", home.into()),
                ("USER", (&user.name).into()),
                ("LOGNAME", (&user.name).into()),
            ]);
        }
        let mut secrets = Vec::new();
        for Variable { name, value, is_literal } in &self.env {
            let sounds_secret = ["KEY", "TOKEN", "SECRET", "PASS"]
                .iter()
                .any(|word| name.to_uppercase().contains(word));
            secrets.extend((sounds_secret || !is_literal).then(|| value.clone()));
            let value = value.expose();
            let value = if *is_literal {
                value.replace(USER_DIR, &own_dir.to_string_lossy())
            } else {
                value.to_owned()
            };
            env.push((name, value.into()));
        }
        if let (Some(Carrier::Variable(name)), Some(secret)) =
            (self.server.auth.as_ref().map(|auth| &auth.carrier), credential)
        {
            env.push((name, secret.expose().into()));
            secrets.push(secret);
        }
        let lines = secrets.iter().flat_map(|secret| secret.expose().lines());
        (
            env,
            lines
                .filter(|line| line.len() >= SHORTEST_SECRET)
                .map(|line| line.to_owned().into())
                .collect(),
        )
    }
}

/// The owner of a process that serves everyone. No principal has this key.
pub const SHARED: &str = "shared";
