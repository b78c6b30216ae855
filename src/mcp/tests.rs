use bytes::Bytes;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{
    Message,
    answer::Answer,
    json::{self, Cursor, Splices},
    sse::{Event, Splitter},
};

fn any_json() -> impl Strategy<Value = Value> {
    let text = r#"[a-c"\\{}\[\],: é\n]{0,6}"#;
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        text.prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 16, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text, inner), 0..4)
                .prop_map(|members| members.into_iter().collect()),
        ]
    })
}

fn spell(value: &Value, pretty: bool) -> String {
    if pretty { format!("{value:#}") } else { value.to_string() }
}

fn events(chunks: impl Iterator<Item = Vec<u8>>) -> Vec<Event> {
    let (mut splitter, mut events) = (Splitter::new(1 << 20), Vec::new());
    for chunk in chunks {
        splitter.push(Bytes::from(chunk));
        events.extend(std::iter::from_fn(|| splitter.next_event().unwrap()));
    }
    events
}

fn strictly_reads(text: &str) -> bool {
    let mut cursor = Cursor::strict(text);
    cursor.skip().is_ok() && cursor.peek().is_none()
}

#[test]
fn a_strict_cursor_goes_as_deep_as_serde_json() {
    for (depth, is_valid) in [(127, true), (128, false)] {
        let text = "[".repeat(depth) + &"]".repeat(depth);
        assert_eq!(json::validate(text.as_bytes()).is_ok(), is_valid);
        assert_eq!(strictly_reads(&text), is_valid);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_strict_cursor_and_serde_json_agree_on_strings(text in r#"\["(x{1,35}|\\\\|\\\\|\\"|\\n|\\/|\\u00e9|\\ud83d\\ude00|\\ud83d|é|",\n"|\t|\\){0,12}"\]"#) {
        prop_assert_eq!(strictly_reads(&text), json::validate(text.as_bytes()).is_ok());
    }

    #[test]
    fn a_strict_cursor_and_serde_json_agree_on_the_rest(text in r#"\[(\[\]|\{"a":|"a"|[\[\]{},:,, \x0c]|0|17|-|\.5|e999|null|true){0,6}\]"#) {
        prop_assert_eq!(strictly_reads(&text), json::validate(text.as_bytes()).is_ok());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn we_read_what_serde_json_reads(name in "\\PC{0,12}", arguments in any_json(), other in any_json(), pretty: bool) {
        let message = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "a": other, "params": { "a": other, "name": name, "arguments": arguments } });
        let text = spell(&message, pretty);
        let parsed = Message::parse(text.as_bytes()).unwrap();
        prop_assert_eq!(parsed.name(), Some(&*name));
        prop_assert_eq!(serde_json::from_str::<Value>(parsed.arguments.unwrap()).unwrap(), arguments);
    }

    #[test]
    fn damaged_messages_never_panic_and_are_accepted_only_as_json(value in any_json(), damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..3), keep in any::<prop::sample::Index>()) {
        let message = json!({ "jsonrpc": "2.0", "method": "ping", "params": { "_meta": value, "ref": value } });
        for mut bytes in [message, json!({ "result": { "tools": [value], "task": value } })].map(|value| value.to_string().into_bytes()) {
            damage.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
            for bytes in [&bytes[..], &bytes[..keep.index(bytes.len())]] {
                _ = Answer::scan(bytes);
                prop_assert!(Message::parse(bytes).is_err() || serde_json::from_slice::<Value>(bytes).is_ok());
            }
        }
    }

    #[test]
    fn removing_items_leaves_exactly_the_others(items in prop::collection::vec((any_json(), any::<bool>()), 0..6), pretty: bool) {
        let all: Vec<_> = items.iter().map(|(item, _)| item).collect();
        let text = spell(&json!({ "result": { "tools": all, "z": 1 } }), pretty);
        let answer = Answer::scan(text.as_bytes()).unwrap();
        let mut splices = Splices::default();
        splices.retain(answer.lists[0].items.iter().zip(&items).map(|(item, (_, keep))| (item.range.clone(), *keep)));
        splices.add_member(answer.result.unwrap(), "added", "true");
        let kept: Vec<_> = items.iter().filter(|(_, keep)| *keep).map(|(item, _)| item).collect();
        prop_assert_eq!(serde_json::from_slice::<Value>(&splices.apply(text.as_bytes())).unwrap(), json!({ "result": { "tools": kept, "z": 1, "added": true } }));
    }

    #[test]
    fn a_request_state_comes_out_wherever_it_stands(others in prop::collection::btree_map("[az]", any_json(), 0..3), pretty: bool) {
        let mut message = json!({ "jsonrpc": "2.0", "method": "ping", "params": others });
        let without = message.clone();
        message["params"]["requestState"] = "sealed".into();
        let text = spell(&message, pretty);
        let mut splices = Splices::default();
        Message::parse(text.as_bytes()).unwrap().replace_request_state(&mut splices, None);
        let edited = splices.apply(text.as_bytes());
        prop_assert_eq!(serde_json::from_slice::<Value>(&edited).unwrap(), without);
    }

    #[test]
    fn events_do_not_depend_on_line_endings_or_chunks(data in prop::collection::vec(prop::collection::vec("[a-z]{1,5}", 1..3), 1..4), ending in "\n|\r|\r\n", size in 1..12_usize) {
        let event = |lines: &Vec<String>| lines.iter().map(|line| format!("data: {line}{ending}")).collect::<String>() + &ending;
        let stream: String = data.iter().map(event).collect();
        let events = events(stream.as_bytes().chunks(size).map(<[u8]>::to_vec));
        let read: Vec<_> = events.iter().map(|event| String::from_utf8(event.data().into()).unwrap()).filter(|data| !data.is_empty()).collect();
        prop_assert_eq!(read, data.iter().map(|lines| lines.join("\n")).collect::<Vec<_>>());
        prop_assert_eq!(events.iter().flat_map(|event| event.0.to_vec()).collect::<Vec<_>>(), stream.into_bytes());
    }
}
