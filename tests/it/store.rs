//! What the store promises and the HTTP tests cannot reach, on whichever database is under test.

use std::{ops::Range, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::join_all};
use mcpgate::{
    audit::{Class, Query, Trail, Writer},
    config::{Budget, Config, Overrides, Period, Source},
    limits::Quotas,
    model::{Digest, Event, Kind, RequestId, Time, User},
    store::{Block, BlockSearch, Store, Subject, TaskOrigin, UserChange},
};
use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};
use sqlx::Connection;

use crate::support::*;

async fn open() -> (Store, Home) {
    let home = Home::new();
    let store = match new_database().await {
        Some(url) => Store::open_postgres(&url.into(), None).await,
        None => Store::open_sqlite(&home.path("odd name?#%20")).await,
    };
    (store.unwrap(), home)
}

#[tokio::test]
async fn expired_rows_are_swept_and_a_gap_in_the_changes_means_everything() {
    let (store, _home) = open().await;
    let (user, digest, hash) =
        (User::local("alice").unwrap(), Digest::of("x"), "hash".to_owned().into());
    assert!(store.add_first_user(&user, &hash).await.unwrap());
    assert!(!store.add_first_user(&User::local("bob").unwrap(), &hash).await.unwrap());
    store.change_user(user.id, UserChange::Enable).await.unwrap();
    let end = Time::now() + Duration::from_hours(1);
    store.add_signin(&digest, user.id, end).await.unwrap();
    store.add_task("a", "t", "alice", &TaskOrigin { target: None }, end).await.unwrap();
    store.use_once(&digest, end).await.unwrap();

    for (time, kept, changed) in
        [(Time(0), true, Subject::User(user.id)), (Time(end.0 + 1), false, Subject::Everything)]
    {
        store.sweep(time).await.unwrap();
        assert_eq!(store.signed_in_user(&digest, Time(0)).await.unwrap().is_some(), kept);
        assert_eq!(store.task("a", "t", "alice").await.unwrap().is_some(), kept);
        assert_eq!(store.use_once(&digest, end).await.unwrap(), !kept);
        assert_eq!(store.changes_after(0).await.unwrap().subjects, [changed]);
    }
}

#[tokio::test]
async fn a_flood_of_registrations_leaves_only_the_newest() {
    let gate = Gate::start("").await;
    let ids = [gate.register().await, gate.register().await, gate.register().await];
    let store = mcpgate::app::open_store(
        &Config::load(&gate.path("mcpgate.toml"), Overrides::default()).unwrap(),
    )
    .await
    .unwrap();
    store.mark_client_used(&ids[0], Time::now()).await.unwrap();
    store.prune_clients(Time(0), 1).await.unwrap();
    assert!(
        store
            .clients()
            .await
            .unwrap()
            .iter()
            .map(|stored| &stored.client.id)
            .eq([&ids[0], &ids[2]])
    );
}

#[derive(Clone, Debug)]
enum Step {
    /// So many simultaneous calls on each of two processes; a later limit refuses them or not.
    Calls([usize; 2], bool),
    Crash(usize),
    Shutdown(usize),
    Wait(u64),
}

#[tokio::test]
async fn no_interleaving_of_calls_crashes_and_restarts_overspends_a_quota() {
    let (store, _home) = open().await;
    let step = prop_oneof![
        6 => ([0..40_usize, 0..40], prop::bool::weighted(0.8)).prop_map(|(counts, kept)| Step::Calls(counts, kept)),
        1 => (0..2_usize).prop_map(Step::Crash),
        1 => (0..2_usize).prop_map(Step::Shutdown),
        1 => (0..40_u64).prop_map(Step::Wait),
    ];
    let (cases, mut runner) =
        ((1..200_u32, prop::collection::vec(step, 1..14)), TestRunner::deterministic());
    let mut exhausted = 0;
    for case in 0..24 {
        let (count, steps) = cases.new_tree(&mut runner).unwrap().current();
        let (key, budget, mut now) =
            (case.to_string(), Budget::new(count, Period::Minute), Time(0));
        let mut processes = [(); 2].map(|()| Quotas::new(store.clone()));
        let mut admitted = std::collections::HashMap::<i64, u32>::new();
        for step in &steps {
            match *step {
                Step::Calls(counts, kept) => {
                    let calls = processes.iter().zip(counts).flat_map(|(process, count)| {
                        (0..count).map(|_| process.take(&key, budget, now))
                    });
                    for (spent, _) in join_all(calls)
                        .await
                        .into_iter()
                        .filter_map(Result::unwrap)
                        .filter(|_| kept)
                    {
                        spent.keep();
                        *admitted.entry(now.0 / 60_000).or_default() += 1;
                    }
                }
                Step::Crash(process) => processes[process] = Quotas::new(store.clone()),
                Step::Shutdown(process) => {
                    processes[process].release_idle(Time(i64::MAX)).await.unwrap()
                }
                Step::Wait(seconds) => now = now + Duration::from_secs(seconds),
            }
        }
        assert!(admitted.values().all(|admitted| *admitted <= count), "{count} {steps:?}");
        exhausted += usize::from(admitted.values().any(|admitted| *admitted == count));
    }
    assert!(exhausted > 3, "the cases must reach the limit");
}

#[tokio::test]
async fn a_trail_that_is_behind_makes_callers_wait_and_drops_nothing() {
    let (store, _home) = open().await;
    let config =
        Arc::new(Config::parse(Source::generated("test"), "", Overrides::default()).unwrap());
    let trail = Arc::new(Trail::new(config.audit.max_size.get()));
    let event = Event {
        user: Some("x".repeat(4000).into()),
        ..Event::new(RequestId::new(Time::now()), Kind::Call)
    };
    let mut recorded = 0;
    while trail.room(Class::Acts).now_or_never().is_some() {
        trail.push(&event);
        recorded += 1;
    }
    assert_eq!(trail.room(Class::Anonymous).now_or_never(), Some(true));
    let mut writer = Writer::new(config, store.clone(), trail.clone());
    assert!(tokio::join!(trail.room(Class::Acts), writer.write()).0);
    assert_eq!(
        Query::default().newest(&store, i64::MAX, usize::MAX).await.unwrap().len(),
        recorded
    );
}

async fn connect_beside(gate: &Gate) -> sqlx::AnyConnection {
    let url = gate.read("database").split('\'').nth(1).map(str::to_owned);
    let url = url.unwrap_or(format!("sqlite://{}", gate.path("mcpgate-data/mcpgate.db").display()));
    sqlx::any::install_default_drivers();
    sqlx::AnyConnection::connect(&url).await.unwrap()
}

#[tokio::test]
async fn after_long_without_news_of_revocations_even_warm_grants_stop() {
    let gate = Gate::start("").await;
    let (token, mut database) = (gate.tokens("alice").await.access, connect_beside(&gate).await);
    let listener = gate.get("/a/mcp").bearer_auth(&token).send().await.unwrap();
    sqlx::query("ALTER TABLE change_counter RENAME TO away").execute(&mut database).await.unwrap();
    gate.call(&token, "plain").await.result();
    tokio::time::timeout(Duration::from_secs(90), listener.text()).await.unwrap().unwrap();
    gate.call(&token, "plain").await.rpc_error(503, -31503);
    gate.get("/readyz").got().await.is(503);
    sqlx::query("ALTER TABLE away RENAME TO change_counter").execute(&mut database).await.unwrap();
    gate.call_turns(&token, 200).await;
}

#[tokio::test]
async fn without_its_store_the_gateway_says_so_and_signs_nobody_out() {
    let gate = Gate::start("").await;
    let (warm, cold) = (gate.tokens("alice").await, gate.tokens("alice").await);
    gate.call(&warm.access, "plain").await.result();
    let mut database = connect_beside(&gate).await;

    sqlx::query("ALTER TABLE grants RENAME TO away").execute(&mut database).await.unwrap();
    gate.server.take_seen();
    gate.call(&cold.access, "plain").await.rpc_error(503, -31503);
    gate.refresh(&cold.refresh, &[]).await.oauth_error(503, "temporarily_unavailable");
    gate.server.saw_nothing();
    gate.call(&warm.access, "plain").await.result();
    sqlx::query("ALTER TABLE away RENAME TO grants").execute(&mut database).await.unwrap();
    gate.call(&gate.refresh(&cold.refresh, &[]).await.string("access_token"), "plain")
        .await
        .result();

    let newer = "INSERT INTO _sqlx_migrations SELECT 999, description, installed_on, success, checksum, execution_time FROM _sqlx_migrations LIMIT 1";
    sqlx::query(newer).execute(&mut database).await.unwrap();
    assert!(gate.exits(1, "user list").await.contains("newer mcpgate"));
}

#[tokio::test]
async fn chapters_change_no_search_of_the_trail() {
    let (store, _home) = open().await;
    let block = |n: i64| Block {
        class: n % 2,
        first_at: Time(n),
        last_at: Time(n + 3),
        // One has too many for its chapter to list.
        terms: format!("all mod{} run{} ", n % 7, n / 300)
            + &String::from_iter((0..2000).filter(|_| n == 400).map(|t| format!("t{t} "))),
        events: String::new(),
    };
    store.add_audit_blocks(&Vec::from_iter((1..=900).map(block)), true).await.unwrap();
    let found = async |terms: &[&str], times: Range<i64>, ids: Range<i64>, newest_first| {
        let (terms, mut ids_found) =
            (terms.iter().map(|term| (*term).into()).collect(), Vec::new());
        let (since, until, after, before) =
            (Time(times.start), Time(times.end), ids.start, ids.end);
        let mut search = BlockSearch { terms, since, until, after, before, newest_first };
        while let page @ [.., last] = &store.audit_blocks(&search).await.unwrap()[..] {
            *(if newest_first { &mut search.before } else { &mut search.after }) = last.id;
            ids_found.extend(page.iter().map(|block| block.id));
        }
        ids_found
    };
    let search_all = async |kept: fn(&i64) -> bool| {
        for (terms, times, ids, expected) in [
            (&["all"][..], 0..999, 0..i64::MAX, Vec::from_iter(1..=900)),
            (&["mod0", "run1"], 0..999, 0..999, (301..600).step_by(7).collect()),
            (&["t1999"], 0..999, 0..999, vec![400]),
            (&["absent"], 0..999, 0..999, Vec::new()),
            (&[], 258..512, 0..999, (255..=512).collect()),
            (&[], 0..999, 255..769, (256..=768).collect()),
        ] {
            let mut expected: Vec<_> = expected.into_iter().filter(kept).collect();
            assert_eq!(found(terms, times.clone(), ids.clone(), false).await, expected);
            expected.reverse();
            assert_eq!(found(terms, times, ids, true).await, expected);
        }
    };
    search_all(|_| true).await;
    assert!(store.close_audit_chapters().await.unwrap());
    search_all(|_| true).await;
    store.trim_audit(0, i64::MAX / 2, Time(600)).await.unwrap();
    store.trim_audit(1, i64::MAX / 2, Time(300)).await.unwrap();
    store.drop_empty_audit_chapters().await.unwrap();
    search_all(|id| id + 3 >= if id % 2 == 0 { 600 } else { 300 }).await;
}
