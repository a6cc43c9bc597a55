# SQLite with a rollback journal: two writers at once, which its locks must keep apart.

sqlite3 test.db 'create table t as select value from generate_series(1, 30000); create index i on t(value)'
write() {
    for _ in {1..10}; do
        sqlite3 -cmd '.timeout 30000' test.db 'begin immediate; insert into t select max(value) + 1 from t; commit'
    done
}
write &
write
wait $!
sqlite3 test.db 'begin; delete from t; rollback; vacuum; pragma integrity_check; select count(*), max(value) from t'
ls
