//! Language runtimes.

use super::{Service, TIMEOUT, with_example};
use crate::launch;
use libc::SIGTERM;
use std::fs;

#[test]
fn python() {
    let scratch = with_example("python.toml");
    scratch.write("app/main.py", "import words\nopen('/output/count', 'w').write(words.count(open('/input/text')))");
    scratch.write("app/words.py", "def count(file): return str(len(file.read().split()))");
    scratch.write("input/text", "one two three");
    fs::create_dir(scratch.path("output")).unwrap();
    launch(&scratch, "--manifest python.toml").run().success();
    assert_eq!(scratch.read("output/count"), "3");
}

#[test]
fn node() {
    let service = Service::new("node.toml", "8080");
    let source = "
const { Worker } = require('worker_threads'), { once } = require('events'), { promisify } = require('util');
const zlib = require('zlib'), run = promisify(require('child_process').execFile), files = require('fs/promises');
const answers = {
    '/thread': async () => once(new Worker('./sum.js'), 'message'),
    '/child': async () => (await run('echo', ['spawned'])).stdout,
    '/pool': async () => zlib.gunzipSync(await promisify(zlib.gzip)(await files.readFile('text'))),
    '/write': () => files.writeFile('text', '').catch(error => error.code),
};
const server = require('http').createServer(async (request, response) => response.end(`${await answers[request.url]()}`));
process.on('SIGTERM', () => server.close(() => console.log('closed')));
server.listen(process.env.PORT, process.env.HOST);";
    let sum =
        "let sum = 0; for (let i = 0; i < 1e7; i++) sum += i; require('worker_threads').parentPort.postMessage(sum)";
    service.scratch.write("app/server.js", source);
    service.scratch.write("app/sum.js", sum);
    service.scratch.write("app/text", "squeezed");
    let mut server = service.start("");
    for (path, answer) in
        [("/thread", "49999995000000"), ("/child", "spawned"), ("/pool", "squeezed"), ("/write", "EROFS")]
    {
        service.curl(path).run().prints(answer);
    }
    server.signal(SIGTERM).finish().prints("closed");
}

#[test]
#[ignore = "slow"]
fn java() {
    let scratch = with_example("java.toml");
    let source = r#"
import java.net.*;
import java.nio.channels.*;
import java.nio.file.*;
import java.util.stream.*;

public class Main {
    public static void main(String[] arguments) throws Exception {
        var words = Files.readString(Path.of("/input/text")).split(" ");
        Files.writeString(Path.of("/output/count"), "" + words.length);
        // Threads, the compiler and the collector.
        System.out.println(IntStream.range(0, 1000000).parallel().mapToLong(i -> ("" + i).length()).sum());
        // The JVM learns of this from SIGSEGV.
        try { arguments = null; System.out.println(arguments.length); }
        catch (NullPointerException error) { System.out.println("null"); }
        System.out.write(new ProcessBuilder("echo", "spawned").start().getInputStream().readAllBytes());

        var server = ServerSocketChannel.open().bind(new InetSocketAddress("127.0.0.1", 0));
        var selector = Selector.open();
        server.configureBlocking(false).register(selector, SelectionKey.OP_ACCEPT);
        try (var client = new Socket("127.0.0.1", server.socket().getLocalPort())) {
            client.getOutputStream().write(42);
            selector.select();
            System.out.println(server.accept().socket().getInputStream().read());
        }
    }
}"#;
    scratch.write("app/Main.java", source);
    scratch.write("input/text", "one two three");
    fs::create_dir(scratch.path("output")).unwrap();
    launch(&scratch, "--manifest java.toml").timeout(TIMEOUT).run().prints("5888890\nnull\nspawned\n42");
    assert_eq!(scratch.read("output/count"), "3");
}

#[test]
#[ignore = "slow"]
fn r() {
    let scratch = with_example("r.toml");
    let source = "
points <- read.csv('/input/points.csv')
writeLines(format(round(coef(lm(y ~ x, points)))), 'line')
plot(points)
cat(unlist(parallel::mclapply(1:4, function(n) n^2, mc.cores = 2)), system('echo spawned', intern = TRUE))";
    scratch.write("app/main.R", source);
    scratch.write("input/points.csv", "x,y\n1,5\n2,7\n3,9\n");
    fs::create_dir(scratch.path("output")).unwrap();
    launch(&scratch, "--manifest r.toml").timeout(TIMEOUT).run().prints("1 4 9 16 spawned");
    assert_eq!(scratch.read("output/line"), "3\n2\n");
    assert!(fs::read(scratch.path("output/Rplots.pdf")).unwrap().starts_with(b"%PDF"));
}
