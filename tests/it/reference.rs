//! The files that are generated from the config's types. `UPDATE=1 cargo test reference` rewrites them.

use std::{fmt::Write, fs, path::Path};

use mcpgate::config::{Config, Overrides, Source};
use serde_json::Value;

const INTRODUCTION: &str = "# Configuration reference

Generated from the config's types, like [the JSON Schema](../config/mcpgate.schema.json).

Relative paths start at the config file. Durations read `\"15m\"`, sizes `\"4MiB\"` and budgets `\"30/min\"`. A secret is a
string, `{ env = \"NAME\" }` or `{ file = \"path\" }`. A key that is unknown, or that can never take effect, is an error.
";

fn is_current(path: &str, generated: &str) {
    let path = format!("{}/{path}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("UPDATE").is_some() {
        fs::write(&path, generated).unwrap();
    }
    assert!(
        fs::read_to_string(&path).unwrap() == generated,
        "{path} is stale; run `UPDATE=1 cargo test reference`"
    );
}

#[test]
fn the_schema_and_the_reference_are_current() {
    let schema = Config::schema().to_value();
    is_current("config/mcpgate.schema.json", &format!("{schema:#}\n"));
    let mut page = INTRODUCTION.to_owned();
    describe(&schema, &schema, "", "Top level", &mut page, &mut Vec::new());
    is_current("docs/configuration.md", &page);
}

/// What a property refers to, whether or not it is optional.
fn resolve<'a>(root: &'a Value, property: &'a Value) -> &'a Value {
    let inner =
        if property["anyOf"][1]["type"] == "null" { &property["anyOf"][0] } else { property };
    inner["$ref"].as_str().and_then(|pointer| root.pointer(&pointer[1..])).unwrap_or(inner)
}

fn description(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().replace('\n', " ")
}

fn type_name(root: &Value, property: &Value) -> String {
    let schema = resolve(root, property);
    let plain = schema["type"].as_str().or(schema["type"][0].as_str());
    match (plain, schema["enum"].as_array()) {
        (_, Some(values)) => {
            values.iter().map(|value| format!("`{value}`")).collect::<Vec<_>>().join(", ")
        }
        (Some("array"), _) if resolve(root, &schema["items"])["properties"].is_object() => {
            "tables".into()
        }
        (Some("array"), _) => format!("list of {}", type_name(root, &schema["items"])),
        (Some("object"), _) => "table".into(),
        (Some(plain), _) => plain.into(),
        (None, _) if schema["anyOf"][1]["type"] == "object" => "secret".into(),
        (None, _) => schema["anyOf"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| type_name(root, one))
            .collect::<Vec<_>>()
            .join(" or "),
    }
}

fn describe<'a>(
    root: &'a Value,
    table: &'a Value,
    path: &str,
    heading: &str,
    page: &mut String,
    done: &mut Vec<&'a Value>,
) {
    done.push(table);
    writeln!(
        page,
        "\n## {heading}\n\n{}\n\n| Key | Type | Meaning |\n|---|---|---|",
        description(table)
    )
    .unwrap();
    let mut subtables = Vec::new();
    for (key, property) in table["properties"].as_object().unwrap() {
        let schema = resolve(root, property);
        let shapes = [
            (schema, format!("{path}{key}"), "[", "]"),
            (resolve(root, &schema["additionalProperties"]), format!("{path}{key}.NAME"), "[", "]"),
            (resolve(root, &schema["items"]), format!("{path}{key}"), "[[", "]]"),
        ];
        subtables.extend(shapes.into_iter().find(|(shape, ..)| shape["properties"].is_object()));
        let is_required =
            table["required"].as_array().is_some_and(|keys| keys.contains(&key.as_str().into()));
        if !description(property).is_empty() {
            let required = if is_required { " Required." } else { "" };
            writeln!(
                page,
                "| `{key}` | {} | {}{required} |",
                type_name(root, property),
                description(property)
            )
            .unwrap();
        }
    }
    for (subtable, path, open, close) in subtables {
        if !done.contains(&subtable) {
            describe(
                root,
                subtable,
                &format!("{path}."),
                &format!("`{open}{path}{close}`"),
                page,
                done,
            );
        }
    }
}

/// They are fragments, so they need not be whole configs.
#[test]
fn the_manuals_examples_are_toml_with_known_keys() {
    let has_known_keys = |text: &str| {
        let config = Config::parse(Source::generated("example"), text, Overrides::default());
        text.parse::<toml::Table>().is_ok()
            && !config.is_err_and(|error| error.to_string().contains("unknown key"))
    };
    assert!(!has_known_keys("[[rules]]\ntool = ['a']"));
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    for page in pages.filter(|path| path.is_file()).chain([root.join("README.md")]) {
        let text = String::from_utf8_lossy(&fs::read(&page).unwrap()).into_owned();
        for example in text.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next()) {
            assert!(has_known_keys(example), "{}:\n{example}", page.display());
        }
    }
}
