//! Servers that are checkpointed and restored while they work.

use super::web::{serves_site, with_site};
use super::{Service, wait_until};
use crate::checkpoints::{restore, save};
use crate::named::unique_name;
use harness::Mode;
use libc::SIGQUIT;

#[test]
fn a_loaded_redis_keeps_all_that_it_has_acknowledged() {
    let service = Service::new("redis.toml", "6379");
    let scratch = &service.scratch;
    std::fs::create_dir(scratch.path("data")).unwrap();
    let client = |program| service.client(program).args(["-h", "127.0.0.1", "-p", &service.port.to_string()]);
    let ask = |commands: &str| client("redis-cli").start().send(commands).finish().success().trim().to_owned();
    let hits = || ask("get hits\n").parse::<u64>().unwrap_or(0);
    let mut server = service.start(&format!("--name {}", unique_name(scratch)));
    client("redis-benchmark").args("-q -P 100 -n 20000 -r 100000 -d 200 -t set".split(' ')).run().success();
    ask("set hits 0\n");
    let keys = ask("dbsize\n");
    for mode in [Mode::LinuxBasic, Mode::Rewrite] {
        let (_load, before) =
            (client("redis-benchmark").args("-q -c 20 -n 999999999 incr hits".split(' ')).start(), hits());
        wait_until(|| hits() > before + 500);
        let acknowledged = hits();
        save(scratch, &mut server);
        server = service.serve(restore(scratch, mode, "saved"));
        assert!(hits() >= acknowledged && ask("dbsize\n") == keys);
    }
    ask("bgsave\n");
    server.expect("Background saving terminated with success");
}

#[test]
fn nginx_keeps_its_workers() {
    let service = with_site("nginx.toml");
    let mut server = service.start(&format!("--name {}", unique_name(&service.scratch)));
    for mode in [Mode::NoNamespaces, Mode::Rewrite] {
        serves_site(&service);
        let _idle = service.connect();
        save(&service.scratch, &mut server);
        server = service.serve(restore(&service.scratch, mode, "saved"));
    }
    serves_site(&service);
    server.signal(SIGQUIT).expect("exited with code 0").expect("exited with code 0").finish().success();
}
