package main

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const budgetMiB = 6.0

func openSmallShop(t *testing.T) *shop {
	budget, err := newBudget("6mb")
	require.NoError(t, err)
	s, err := openShop(budget)
	require.NoError(t, err)
	t.Cleanup(s.close)
	return s
}

func TestRoomFollowsTheTraffic(t *testing.T) {
	s := openSmallShop(t)
	var out strings.Builder
	require.NoError(t, simulate(&out, s, 5000))

	for i := range phases {
		var traffic string
		var sessions, products, searches, together, heap float64
		lastRow := strings.Split(out.String(), "\n")[2+(i+1)*reportsPerPhase]
		_, err := fmt.Sscanf(lastRow, "%s %f MiB %f MiB %f MiB %f MiB %f MiB", &traffic, &sessions, &products, &searches, &together, &heap)
		require.NoError(t, err, lastRow)

		busy := map[string]float64{"browsing": products, "searching": searches}[traffic]
		assert.Greater(t, busy, 0.6*(products+searches), lastRow)
		assert.LessOrEqual(t, together, budgetMiB)
		assert.InDelta(t, together+0.5, heap, 1, "the forecasts are outside the budget")
	}
	assert.Zero(t, s.sessions.Stats().Evicted)
}

func TestTheShopServes(t *testing.T) {
	handler := openSmallShop(t).handler().ServeHTTP
	assert.HTTPBodyContains(t, handler, http.MethodGet, "/product", url.Values{"id": {"7"}}, "Product 7")
	assert.HTTPStatusCode(t, handler, http.MethodGet, "/product", url.Values{"id": {"x"}}, http.StatusBadRequest)
	assert.HTTPSuccess(t, handler, http.MethodGet, "/search", url.Values{"q": {"lamp"}})
	assert.HTTPBodyContains(t, handler, http.MethodGet, "/debug/ember", nil, "lamp")
}
