package realvalues

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"testing"
)

// A nullDriver is a database that accepts every statement and has no rows.
type nullDriver struct{}

func (d nullDriver) Connect(context.Context) (driver.Conn, error) { return d, nil }
func (d nullDriver) Driver() driver.Driver                        { return d }
func (d nullDriver) Open(string) (driver.Conn, error)             { return d, nil }
func (d nullDriver) Prepare(string) (driver.Stmt, error)          { return d, nil }
func (nullDriver) Begin() (driver.Tx, error)                      { return nil, errors.ErrUnsupported }
func (nullDriver) Close() error                                   { return nil }
func (nullDriver) NumInput() int                                  { return -1 }
func (nullDriver) Exec([]driver.Value) (driver.Result, error)     { return driver.RowsAffected(1), nil }
func (nullDriver) Query([]driver.Value) (driver.Rows, error)      { return nil, sql.ErrNoRows }

func openDatabase(t *testing.T) *sql.DB {
	db := sql.OpenDB(nullDriver{})
	t.Cleanup(func() { db.Close() })
	return db
}
