//! `mcpgate init --from`: the `mcpServers` of Claude and Cursor and the `servers` of VS Code, as
//! config. What cannot be carried over is named in a comment, never dropped in silence.

use std::{collections::BTreeSet, fmt::Write, path::Path};

use anyhow::Context;
use serde_json::Value;

use crate::{
    config::{Config, Overrides, Source},
    model::text,
};

/// Keys that need no counterpart. The gateway detects the transport.
const IGNORED: [&str; 6] = ["type", "transport", "disabled", "gallery", "version", "description"];

pub struct Imported {
    pub text: String,
    pub servers: Vec<String>,
    pub notes: Vec<String>,
}

/// `file` is the absolute path that `json` was read from.
pub fn convert(json: &str, file: &Path) -> anyhow::Result<Imported> {
    let json = json.trim_start_matches('\u{feff}');
    let root: Value =
        jsonc_parser::parse_to_serde_value(json, &Default::default()).context("it is not JSON")?;
    let directory = file.parent().unwrap_or(file);
    let is_editors =
        directory.file_name().is_some_and(|name| name == ".vscode" || name == ".cursor");
    let workspace = directory.parent().filter(|_| is_editors).unwrap_or(directory);

    let own =
        [&root["mcpServers"], &root["servers"], &root["mcp"]["servers"], &root["mcp.servers"]];
    let projects = root["projects"].as_object().into_iter().flatten();
    let lists = own.into_iter().map(|list| (workspace, list));
    let lists =
        lists.chain(projects.map(|(path, project)| (Path::new(path), &project["mcpServers"])));
    let mut imported = Imported { text: String::new(), servers: Vec::new(), notes: Vec::new() };
    for (workspace, list) in lists {
        for (written, server) in list.as_object().into_iter().flatten() {
            imported.add(written, server, workspace);
        }
    }
    let notes = imported.notes.iter().fold(String::new(), |all, note| all + "\n  " + note);
    anyhow::ensure!(
        !imported.servers.is_empty(),
        "it has no server under `mcpServers` or `servers` that can be used{notes}"
    );
    Ok(imported)
}

impl Imported {
    fn add(&mut self, written: &str, server: &Value, workspace: &Path) {
        let plain = written.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        let plain = Some(text::clip(plain.trim_matches('-'), 56))
            .filter(|name| !name.is_empty())
            .unwrap_or("server");
        let numbered = (2..).map(|number| format!("{plain}-{number}"));
        let name = [plain.to_owned()]
            .into_iter()
            .chain(numbered)
            .find(|name| !self.servers.contains(name))
            .unwrap_or_default();

        let mut table = Table { lines: String::new(), notes: BTreeSet::new(), workspace };
        if name != written {
            table.set("title", written.into());
        }
        table.fill(server);
        let parse = |lines: &str| {
            Config::parse(
                Source::generated("left out"),
                &format!("[servers.{name}]\n{lines}"),
                Overrides::default(),
            )
        };
        // A server called `admin` cannot be at /admin/mcp.
        let moved = format!("{}path = \"/servers/{name}/mcp\"\n", table.lines);
        let fault = parse(&table.lines)
            .err()
            .filter(|_| parse(&moved).map(|_| table.lines = moved.clone()).is_err());
        table.notes.extend(fault.as_ref().map(|fault| fault.to_string()));
        let is_off = server["disabled"] == true;
        table.notes.extend(is_off.then(|| "left out: it is disabled".to_owned()));

        self.text.push('\n');
        for note in table.notes.iter().map(|note| text::printable(note)) {
            _ = writeln!(self.text, "# {note}");
            self.notes.push(format!("{name}: {note}"));
        }
        let mark = if fault.is_some() || is_off { "# " } else { "" };
        for line in format!("[servers.{name}]\n{}", table.lines).lines() {
            _ = writeln!(self.text, "{mark}{line}");
        }
        self.servers.extend(mark.is_empty().then_some(name));
    }
}

struct Table<'a> {
    lines: String,
    notes: BTreeSet<String>,
    workspace: &'a Path,
}

impl Table<'_> {
    fn set(&mut self, key: &str, value: toml::Value) {
        _ = writeln!(self.lines, "{key} = {value}");
    }

    fn fill(&mut self, server: &Value) {
        for (key, value) in server.as_object().into_iter().flatten() {
            let is_empty = value.is_null()
                || value.as_object().is_some_and(|all| all.is_empty())
                || value.as_array().is_some_and(Vec::is_empty);
            match key.as_str() {
                _ if is_empty || IGNORED.contains(&key.as_str()) => {}
                "command" => {
                    let words =
                        [value].into_iter().chain(server["args"].as_array().into_iter().flatten());
                    let mut words: Vec<_> = words.map(|word| self.expand(&scalar(word))).collect();
                    // Cursor also takes the whole command line here.
                    let is_path = words[0].starts_with('/') || words[0].contains('\\');
                    if let ([line], false) = (&words[..], is_path) {
                        words = shlex::split(line).unwrap_or(words);
                    }
                    if let [shell, flag, _, ..] = &words[..]
                        && matches!(
                            (&*shell.to_lowercase(), &*flag.to_lowercase()),
                            ("cmd" | "cmd.exe", "/c")
                        )
                    {
                        words.drain(..2);
                    }
                    if words.iter().any(|word| word.contains(":\\")) {
                        self.notes.insert("`command` has a Windows path".into());
                    }
                    // The program itself fills these in, and a secret stays off its command line.
                    for name in server["env"].as_object().into_iter().flat_map(|env| env.keys()) {
                        self.notes.remove(&format!("replace `${{{name}}}` with its value"));
                    }
                    self.set("command", words.into());
                }
                "args" => {}
                "url" | "serverUrl" | "httpUrl" => {
                    let url = self.expand(&scalar(value));
                    self.set("url", url.into());
                }
                "cwd" => {
                    let cwd = self.workspace.join(self.expand(&scalar(value)));
                    self.set("cwd", cwd.to_string_lossy().as_ref().into());
                }
                "env" | "headers" => self.secrets(key, value),
                "envFile" => {
                    _ = self
                        .notes
                        .insert("`envFile` is not read; add its variables to `env`".into())
                }
                _ => _ = self.notes.insert(format!("`{key}` has no counterpart")),
            }
        }
        let is_relative = |word: &Value| {
            word.as_str().is_some_and(|word| {
                word.contains(['.', '/'])
                    && !word.starts_with('/')
                    && self.workspace.join(word).exists()
            })
        };
        let mut words = server["args"].as_array().into_iter().flatten().chain([&server["command"]]);
        if server["cwd"].is_null() && words.any(is_relative) {
            self.set("cwd", self.workspace.to_string_lossy().as_ref().into());
        }
    }

    fn secrets(&mut self, key: &str, values: &Value) {
        let mut table = toml::Table::new();
        let from_env = |name: String| {
            toml::Value::Table([("env".to_owned(), name.into())].into_iter().collect())
        };
        for (name, value) in
            values.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
        {
            if key == "headers" && name.eq_ignore_ascii_case("content-type") {
                continue;
            }
            let value = scalar(value);
            let bearer = value
                .strip_prefix("Bearer ")
                .filter(|_| key == "headers" && name.eq_ignore_ascii_case("authorization"));
            if let Some(variable) = bearer.and_then(|token| self.variable(token)) {
                let auth = [
                    ("type".to_owned(), "bearer".into()),
                    ("token".to_owned(), from_env(variable)),
                ];
                self.set("auth", toml::Value::Table(auth.into_iter().collect()));
            } else {
                let secret =
                    self.variable(&value).map_or_else(|| self.expand(&value).into(), from_env);
                table.insert(name.clone(), secret);
            }
        }
        if !table.is_empty() {
            self.set(key, table.into());
        }
    }

    /// The environment variable that `text` stands for as a whole.
    fn variable(&mut self, text: &str) -> Option<String> {
        let inner = text
            .strip_prefix("${")?
            .strip_suffix('}')
            .filter(|inner| !inner.contains(['}', '/']) && !inner.contains(":-"))?;
        if self.known(inner).is_some() {
            return None;
        }
        let name = match inner.strip_prefix("input:") {
            Some(id) => id.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_"),
            None => inner.strip_prefix("env:").unwrap_or(inner).to_owned(),
        };
        self.notes.insert(format!("set the environment variable {name} for the gateway"));
        Some(name)
    }

    fn known(&self, placeholder: &str) -> Option<String> {
        let path = match placeholder {
            "workspaceFolder" | "workspaceRoot" => self.workspace.to_owned(),
            "workspaceFolderBasename" => self.workspace.file_name()?.into(),
            "userHome" | "HOME" | "env:HOME" => std::env::home_dir()?,
            "pathSeparator" | "/" => "/".into(),
            _ => return None,
        };
        Some(path.to_string_lossy().into_owned())
    }

    /// Fills in the placeholders that are not secrets.
    fn expand(&mut self, text: &str) -> String {
        let mut parts = text.split("${");
        let mut expanded = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (inner, rest) = part.split_once('}').unwrap_or_default();
            match self.known(inner).or_else(|| Some(inner.split_once(":-")?.1.to_owned())) {
                Some(value) => expanded += &(value + rest),
                None => {
                    self.notes.insert(format!("replace `${{{inner}}}` with its value"));
                    expanded += &format!("${{{part}");
                }
            }
        }
        expanded
    }
}

fn scalar(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
