package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"sync"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/countersign/countersign/events/record"
)

// schema stores each outcome once. The columns after body are derived from it for the indexes. Text values in them are
// hashed, so readers must check each match against body. The numbers table is an index of outcomes.numbers.
const schema = `
CREATE TABLE IF NOT EXISTS outcomes (
	position INTEGER PRIMARY KEY, stored INTEGER, time INTEGER, retained INTEGER, rank INTEGER, id TEXT, numbers TEXT,
	copied_from TEXT, checksum INTEGER, name INTEGER, chain INTEGER, holder INTEGER, serial INTEGER, type TEXT,
	cluster INTEGER, not_before INTEGER, not_after INTEGER, body BLOB);
CREATE INDEX IF NOT EXISTS by_chain ON outcomes (name, chain);
CREATE INDEX IF NOT EXISTS by_holder ON outcomes (holder, not_before);
CREATE INDEX IF NOT EXISTS by_time ON outcomes (time, type);
CREATE INDEX IF NOT EXISTS by_type ON outcomes (type, time) WHERE ` + isRareType + `;
CREATE INDEX IF NOT EXISTS by_serial ON outcomes (serial) WHERE serial IS NOT NULL;
CREATE INDEX IF NOT EXISTS by_expiry ON outcomes (cluster, type, not_after) WHERE not_after IS NOT NULL;
CREATE TABLE IF NOT EXISTS numbers (
	origin TEXT, sequence INTEGER, position INTEGER, PRIMARY KEY (origin, sequence)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS state (key TEXT PRIMARY KEY, checksum INTEGER, value BLOB) WITHOUT ROWID;
PRAGMA user_version = 1`

// isRareType excludes the outcomes of an ordinary request, so that an approval does not update by_type.
const isRareType = `type NOT IN ('decided', 'approved', 'issued', 'verified')`

const schemaVersion = 1

// database is a connection pool with a cache of prepared statements.
type database struct {
	pool       *sql.DB
	statements sync.Map // query text to *sql.Stmt
}

func init() {
	// The WAL and its index stay after the last close, so that a reader never has to create them.
	sqlite.RegisterConnectionHook(func(conn sqlite.ExecQuerierContext, _ string) error {
		_, err := conn.(sqlite.FileControl).FileControlPersistWAL("main", 1)
		return err
	})
}

func openDatabase(path, parameters string, maxConnections int) (*database, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	uri := url.URL{Scheme: "file", Path: filepath.ToSlash(absolute)}
	uri.RawQuery = parameters + "&_pragma=busy_timeout(15000)&_pragma=temp_store(memory)"
	pool, err := sql.Open("sqlite", uri.String())
	if err != nil {
		return nil, err
	}
	pool.SetMaxOpenConns(maxConnections)
	pool.SetMaxIdleConns(maxConnections)
	return &database{pool: pool}, nil
}

// queryOnly has a small page cache, because each commit invalidates it, and the kernel caches the file.
const queryOnly = "_pragma=query_only(1)&_pragma=cache_size(-256)"

// openForWriting opens path with a single connection, so that a transaction can span statements.
func openForWriting(path string) (*database, error) {
	return openDatabase(path,
		"_pragma=journal_mode(wal)&_pragma=synchronous(full)&_pragma=journal_size_limit(16777216)", 1)
}

// openReadOnly creates and modifies no file, so it works on a read-only backup.
func openReadOnly(path, parameters string) (*database, error) {
	if _, err := os.Stat(path + "-shm"); err == nil {
		return openDatabase(path, "mode=ro&readonly_shm=1"+parameters, maxReaders)
	}
	// A partial copy of the files has no writer, so it needs no locks. In exclusive mode the WAL index is in memory.
	if _, err := os.Stat(path + "-wal"); err == nil {
		return openDatabase(path, "mode=ro&vfs=unix-none&_pragma=locking_mode(exclusive)"+parameters, maxReaders)
	}
	return openDatabase(path, "mode=ro&immutable=1"+parameters, maxReaders)
}

func (d *database) prepareStatement(query string) (*sql.Stmt, error) {
	if statement, found := d.statements.Load(query); found {
		return statement.(*sql.Stmt), nil
	}
	statement, err := d.pool.Prepare(query)
	if err == nil {
		d.statements.Store(query, statement)
	}
	return statement, err
}

func (d *database) execStatement(query string, arguments ...any) error {
	statement, err := d.prepareStatement(query)
	if err == nil {
		_, err = statement.Exec(arguments...)
	}
	return wrapError(err)
}

// queryRows calls visit for each result row. visit must not use d.
func (d *database) queryRows(ctx context.Context, query string, arguments []any, visit func(*sql.Rows) error) error {
	statement, err := d.prepareStatement(query)
	if err != nil {
		return wrapError(err)
	}
	rows, err := statement.QueryContext(ctx, arguments...)
	if err != nil {
		return wrapError(err)
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err := visit(rows); err != nil {
			return err
		}
	}
	return wrapError(rows.Err())
}

// queryValue returns the first column of the last result row, or the zero value if there is none.
func (d *database) queryValue[T any](ctx context.Context, query string, arguments ...any) (T, error) {
	var value sql.Null[T]
	err := d.queryRows(ctx, query, arguments, func(rows *sql.Rows) error { return scanColumns(rows, &value) })
	return value.V, err
}

// scanColumns treats a value of an unexpected type as record.ErrDamaged.
func scanColumns(rows *sql.Rows, destinations ...any) error {
	if err := rows.Scan(destinations...); err != nil {
		return fmt.Errorf("%w: %w", record.ErrDamaged, err)
	}
	return nil
}

func (d *database) close() { _ = d.pool.Close() } // every commit is already on disk

var errDiskFull = errors.New("disk is full")

// wrapError classifies SQLite's errors. The statements are constant, so SQLITE_ERROR means a corrupt schema.
func wrapError(err error) error {
	if sqliteError, ok := errors.AsType[*sqlite.Error](err); ok {
		code := sqliteError.Code()
		if code != sqlite3.SQLITE_IOERR_SHORT_READ {
			code &= 0xff // the primary result code
		}
		switch code {
		case sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT,
			sqlite3.SQLITE_IOERR_SHORT_READ:
			return fmt.Errorf("%w: %w", record.ErrDamaged, err)
		case sqlite3.SQLITE_FULL:
			return fmt.Errorf("%w: %w", errDiskFull, err)
		}
	}
	return err
}
