package main

// Each result is tagged with the tables that it was read from, and a write drops its tables' tags
// after it commits. DeleteTag also beats a query that is still running, so once write has returned,
// no new call sees the old rows. Writes that go around this type are seen when the TTL ends.

import (
	"bytes"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ember/ember"
)

// A row holds what the driver returned for each column. Callers share it, and must not change it.
type row []any

// A queryKey keeps the arguments apart from the SQL, so that no argument can pose as another query.
type queryKey struct{ sql, args string }

// A query is a SELECT with the tables that it reads.
type query struct {
	sql    string
	tables []string
}

type cachedDB struct {
	db      *sql.DB
	results *ember.Cache[queryKey, []row]
	queries atomic.Int64 // those that reached the database
}

func newCachedDB(db *sql.DB) (*cachedDB, error) {
	results, err := ember.New[queryKey, []row](ember.WithMaxMemory(32<<20), ember.WithTTL(10*time.Minute), ember.WithLoadTimeout(5*time.Second))
	if err != nil {
		return nil, err
	}
	return &cachedDB{db: db, results: results}, nil
}

func (c *cachedDB) close() error { return errors.Join(c.results.Close(), c.db.Close()) }

// read returns q's rows. Concurrent callers with the same arguments share one query.
func (c *cachedDB) read(ctx context.Context, q query, args ...any) ([]row, error) {
	key, values, err := bind(q, args)
	if err != nil {
		return nil, err
	}
	return c.results.GetOrLoad(ctx, key, func(ctx context.Context, _ queryKey) ([]row, error) {
		return c.load(ctx, q, values)
	}, ember.Tags(q.tables...))
}

// bind reduces args to plain values, so that a pointer counts as what it points to, and spells them as a key.
func bind(q query, args []any) (key queryKey, values []any, err error) {
	var spelled []byte
	for i, arg := range args {
		value, err := driver.DefaultParameterConverter.ConvertValue(arg)
		if err != nil {
			return key, nil, fmt.Errorf("argument %d: %w", i+1, err)
		}
		spelling := value
		switch v := value.(type) {
		case []byte:
			value = bytes.Clone(v) // the query goes on after a caller has given up and reused its buffer
		case time.Time:
			spelling = v.Round(0).String() // %#v gives the zone's name, which may be empty, and not its offset
		}
		values = append(values, value)
		spelled = fmt.Appendf(spelled, "%T(%#v)", value, spelling)
	}
	return queryKey{q.sql, string(spelled)}, values, nil
}

func (c *cachedDB) load(ctx context.Context, q query, args []any) (result []row, err error) {
	c.queries.Add(1)
	rows, err := c.db.QueryContext(ctx, q.sql, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	targets := make([]any, len(columns))
	for rows.Next() {
		r := make(row, len(columns))
		for i := range r {
			targets[i] = &r[i]
		}
		if err := rows.Scan(targets...); err != nil {
			return nil, err
		}
		result = append(result, r)
	}
	return result, rows.Err()
}

// write runs a statement that changes tables, and drops the results that were read from them.
func (c *cachedDB) write(ctx context.Context, tables []string, statement string, args ...any) error {
	_, err := c.db.ExecContext(ctx, statement, args...)
	for _, table := range tables { // after an error too: the statement may have committed before it was cut off
		c.results.DeleteTag(table)
	}
	return err
}
