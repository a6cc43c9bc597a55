//! Databases and caches, and what they keep when they are killed.

use super::{Service, TIMEOUT, wait_until, with_example};
use crate::launch;
use harness::{Job, Running, Status};
use libc::{SIGINT, SIGKILL, SIGTERM};
use std::io::{Read, Write};
use std::{fs, thread};

#[test]
fn sqlite() {
    let scratch = with_example("sqlite.toml");
    fs::create_dir(scratch.path("data")).unwrap();
    let script = "create table notes as select value from generate_series(1, 20000);\n";
    launch(&scratch, "--manifest sqlite.toml").start().send(script).finish().success();
    let query = "pragma integrity_check; select count(*) from notes";
    scratch.native("sqlite3").args(["data/main.db", query]).run().prints("ok\n20000");
}

/// The number on the last whole line.
fn last_number(output: &str) -> u32 {
    output.rsplit_once('\n').unwrap().0.lines().last().unwrap().parse().unwrap()
}

#[test]
fn sqlite_keeps_committed_rows_when_killed() {
    for journal in ["delete", "wal"] {
        let scratch = with_example("sqlite.toml");
        let commit = |row| format!("insert into rows values ({row}, randomblob(3000)); select {row};\n");
        scratch.write("data/load.sql", (1..100_000).map(commit).collect::<String>());
        let sqlite = launch(&scratch, "--manifest sqlite.toml").timeout(TIMEOUT);
        let mut writer = sqlite.start();
        writer.send(&format!("pragma journal_mode = {journal}; create table rows (id integer primary key, filler);\n"));
        // Its outputs close only when the guest is gone.
        let killed = writer.send(".read load.sql\n").expect("\n50\n").signal(SIGKILL).finish();
        killed.ends(Status::Killed(SIGKILL));

        let committed = last_number(&killed.stdout);
        let check =
            format!(".timeout 60000\npragma integrity_check; select count(*) from rows where id <= {committed};");
        sqlite.start().send(&check).finish().prints(&format!("ok\n{committed}"));
    }
}

#[test]
fn redis() {
    let service = Service::new("redis.toml", "6379");
    fs::create_dir(service.scratch.path("data")).unwrap();
    let address = ["-h", "127.0.0.1", "-p", &service.port.to_string()];
    let ask = |commands: &str| service.client("redis-cli").args(address).start().send(commands).finish();
    let mut server = service.start("");
    server.expect("Ready to accept connections");
    let load = service.client("redis-benchmark").args(address).args("-q -c 20 -n 2000 incr hits".split(' '));
    load.run().success();
    // The child saves the memory as it was at the fork.
    ask("bgsave\nincr hits\n").prints("Background saving started\n2001");
    server.expect("Background saving terminated with success");
    ask("shutdown nosave\n").success();
    server.finish().success();

    let mut server = service.start("");
    server.expect("Ready to accept connections");
    ask("get hits\n").prints("2000");
    server.signal(SIGTERM).finish().success();
}

#[test]
fn memcached() {
    let service = Service::new("memcached.toml", "11211");
    let mut server = service.start("");
    let converse = |client: usize| {
        let mut stream = service.connect();
        for length in (1..300_000).step_by(20_000) {
            let value = client.to_string().repeat(length);
            let request = format!("set key{client} 0 0 {length}\r\n{value}\r\nget key{client}\r\n");
            let expected = format!("STORED\r\nVALUE key{client} 0 {length}\r\n{value}\r\nEND\r\n");
            let mut answer = vec![0; expected.len()];
            stream.write_all(request.as_bytes()).and_then(|()| stream.read_exact(&mut answer)).unwrap();
            assert!(answer == expected.as_bytes(), "a value of {length} bytes came back changed");
        }
    };
    thread::scope(|scope| (0..8).for_each(|client| drop(scope.spawn(move || converse(client)))));
    server.signal(SIGTERM).finish().success();
}

fn postgresql_client(service: &Service, program: &str) -> Job {
    let client = service.client(program).env("PGHOST", "127.0.0.1").env("PGPORT", service.port.to_string());
    client.env("PGUSER", "postgres").env("PGPASSWORD", "for-the-test")
}

fn start_postgresql(service: &Service) -> Running {
    let mut server = service.start("--env PGPASSWORD=for-the-test");
    server.expect("ready to accept connections");
    server
}

/// One test, since making a cluster takes most of the time.
#[test]
#[ignore = "slow"]
fn postgresql_runs_pgbench_and_keeps_committed_rows_when_killed() {
    let service = Service::new("postgresql.toml", "5432");
    fs::create_dir(service.scratch.path("data")).unwrap();
    let pgbench = |line: &str| postgresql_client(&service, "pgbench").args(line.split(' '));
    let psql = || postgresql_client(&service, "psql").args(["--quiet", "--tuples-only", "--no-align"]);
    let query = |text: &str| psql().args(["--command", text]).run();
    let is_balanced = "select (select sum(abalance) from pgbench_accounts) = sum(delta) from pgbench_history";

    let mut server = start_postgresql(&service);
    pgbench("--initialize").run().ends(Status::Exited(0));
    pgbench("--client=4 --transactions=50").run().ends(Status::Exited(0));
    query("select count(*) from pgbench_history").prints("200");
    query(is_balanced).prints("t");
    // Parallel workers share memory that is made after they fork.
    query(
        "set min_parallel_table_scan_size = 0; set parallel_setup_cost = 0; select count(filler) from pgbench_accounts",
    )
    .prints("100000");

    query("create table rows (id integer primary key)").success();
    let commit = |row| format!("insert into rows values ({row}) returning id;\n");
    service.scratch.write("load.sql", (1..500_000).map(commit).collect::<String>());
    let mut load = pgbench("--no-vacuum --client=2 --time=300").start();
    let mut writer = psql().args(["--file", "load.sql"]).start();
    writer.expect("\n200\n");
    server.signal(SIGKILL).finish().ends(Status::Killed(SIGKILL));
    let interrupted = writer.finish();
    interrupted.ends(Status::Exited(2));
    assert_ne!(load.finish().status, Status::TimedOut);
    wait_until(|| !service.port.has_listener());

    let committed = last_number(&interrupted.stdout);
    let mut server = start_postgresql(&service);
    query(&format!("select count(*) from rows where id <= {committed}")).prints(&committed.to_string());
    query(is_balanced).prints("t");
    assert!(server.signal(SIGINT).finish().success().contains("automatic recovery in progress"));
}
