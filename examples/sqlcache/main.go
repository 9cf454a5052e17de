// Sqlcache caches database/sql results in ember, with a tag for each table, on a temporary SQLite database.
//
//	cd examples/sqlcache && go run .
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"sync"

	_ "modernc.org/sqlite"
)

const schema = `
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, cents INTEGER);
CREATE TABLE orders (product INTEGER, quantity INTEGER);
INSERT INTO products VALUES (1, 'kettle', 2500), (2, 'mug', 600);
INSERT INTO orders VALUES (1, 1), (2, 4);`

var (
	priceOf = query{"SELECT cents FROM products WHERE name = ?", []string{"products"}}
	revenue = query{"SELECT sum(cents * quantity) FROM orders JOIN products ON id = product", []string{"orders", "products"}}
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func openShop(ctx context.Context) (*cachedDB, error) {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1) // each connection to :memory: is a database of its own
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return newCachedDB(db)
}

func run(ctx context.Context, out io.Writer) error {
	shop, err := openShop(ctx)
	if err != nil {
		return err
	}
	defer shop.close()

	for _, step := range []struct{ name, table, statement string }{
		{name: "cold cache"},
		{name: "warm cache"},
		{"new order", "orders", "INSERT INTO orders VALUES (2, 1)"},
		{"new price", "products", "UPDATE products SET cents = 700 WHERE name = 'mug'"},
	} {
		if step.statement != "" {
			if err := shop.write(ctx, []string{step.table}, step.statement); err != nil {
				return err
			}
		}
		before := shop.queries.Load()
		page, err := crowd(ctx, shop)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s: %s; database queries for %d visitors: %d\n", step.name, page, visitors, shop.queries.Load()-before)
	}
	return nil
}

const visitors = 100

// crowd has every visitor render the page at once, and returns what the first one saw.
func crowd(ctx context.Context, shop *cachedDB) (string, error) {
	pages, errs := make([]string, visitors), make([]error, visitors)
	var group sync.WaitGroup
	for i := range visitors {
		group.Go(func() { pages[i], errs[i] = render(ctx, shop) })
	}
	group.Wait()
	return pages[0], errors.Join(errs...)
}

func render(ctx context.Context, shop *cachedDB) (string, error) {
	price, err := shop.read(ctx, priceOf, "mug")
	if err != nil {
		return "", err
	}
	total, err := shop.read(ctx, revenue)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("mug %d, revenue %d", price[0][0], total[0][0]), nil
}
