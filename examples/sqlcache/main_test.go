package main

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRun(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	assert.Equal(t, `cold cache: mug 600, revenue 4900; database queries for 100 visitors: 2
warm cache: mug 600, revenue 4900; database queries for 100 visitors: 0
new order: mug 600, revenue 5500; database queries for 100 visitors: 1
new price: mug 700, revenue 6000; database queries for 100 visitors: 2
`, out.String())
}

func newShop(t *testing.T) *cachedDB {
	shop, err := openShop(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, shop.close()) })
	return shop
}

func TestDifferentArgumentsNeverShareAResult(t *testing.T) {
	shop, echo := newShop(t), query{sql: "SELECT ?, ?"}
	for _, args := range []row{{"a b", "c"}, {"a", "b c"}, {"1", nil}, {int64(1), nil}, {1.0, nil}, {[]byte("1"), nil}, {"1", "<nil>"}} {
		rows, err := shop.read(t.Context(), echo, args...)
		require.NoError(t, err)
		assert.Equal(t, []row{args}, rows)
	}

	var name string
	for _, name = range []string{"kettle", "mug"} {
		rows, err := shop.read(t.Context(), echo, &name, nil)
		require.NoError(t, err)
		assert.Equal(t, []row{{name, nil}}, rows)
	}
}

func TestTimesInDifferentZonesNeverShareAResult(t *testing.T) {
	shop, echo := newShop(t), query{sql: "SELECT ?"}
	at := func(offsetHours int) []row {
		rows, err := shop.read(t.Context(), echo, time.Date(2024, 5, 1, 10, 0, 0, 0, time.FixedZone("", offsetHours*3600)))
		require.NoError(t, err)
		return rows
	}
	assert.NotEqual(t, at(1), at(2))
}

func TestAQueryThatOutlivesItsCallerKeepsItsArguments(t *testing.T) {
	shop, echo := newShop(t), query{sql: "SELECT ?"}
	only, err := shop.db.Conn(t.Context()) // holds the query back
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		assert.Eventually(t, func() bool { return shop.queries.Load() == 1 }, 10*time.Second, time.Millisecond)
	}()
	buffer := []byte("old")
	_, err = shop.read(ctx, echo, buffer)
	require.ErrorIs(t, err, context.Canceled)
	copy(buffer, "new")
	require.NoError(t, only.Close())

	rows, err := shop.read(t.Context(), echo, []byte("old"))
	require.NoError(t, err)
	assert.Equal(t, []row{{[]byte("old")}}, rows)
}

func TestAnErrorIsNotCached(t *testing.T) {
	shop, stock := newShop(t), query{sql: "SELECT count(*) FROM stock"}
	_, err := shop.read(t.Context(), stock)
	require.ErrorContains(t, err, "no such table")
	require.NoError(t, shop.write(t.Context(), nil, "CREATE TABLE stock (n INTEGER)"))
	rows, err := shop.read(t.Context(), stock)
	require.NoError(t, err)
	assert.Equal(t, []row{{int64(0)}}, rows)
}

func TestAWriterReadsItsOwnWriteAmongOtherReaders(t *testing.T) {
	shop := newShop(t)
	busy, stop := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop()
	for range 2 {
		readers.Go(func() {
			for busy.Err() == nil {
				_, err := shop.read(t.Context(), priceOf, "mug")
				assert.NoError(t, err)
			}
		})
	}
	for cents := range int64(100) {
		require.NoError(t, shop.write(t.Context(), priceOf.tables, "UPDATE products SET cents = ?", cents))
		rows, err := shop.read(t.Context(), priceOf, "mug")
		require.NoError(t, err)
		require.Equal(t, []row{{cents}}, rows)
	}
}
