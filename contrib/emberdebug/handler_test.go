package emberdebug

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

func open(t *testing.T, opts ...ember.Option) *ember.Cache[string, []byte] {
	c, err := ember.New[string, []byte](opts...)
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func request(method string, caches ...Source) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	Handler(caches...).ServeHTTP(response, httptest.NewRequest(method, "/?keys=1", nil))
	return response
}

func page(t *testing.T, caches ...Source) string {
	response := request(http.MethodGet, caches...)
	require.Equal(t, http.StatusOK, response.Code, response.Body)
	assert.NotContains(t, response.Body.String(), "NaN")
	return response.Body.String()
}

func TestThePageShowsSharesAndEntriesAndChangesNothing(t *testing.T) {
	budget, err := ember.NewBudget(4 << 20)
	require.NoError(t, err)
	c := open(t, ember.WithBudget(budget), ember.WithName("pages"), ember.WithMaxMemory(3<<20), ember.WithPolicy(ember.AllKeysLFU))
	for i := range 3000 {
		require.NoError(t, c.Set(strconv.Itoa(i), make([]byte, 100)))
	}
	require.NoError(t, c.Set("large", make([]byte, 1<<20)))
	for range 300 {
		c.Get("42")
	}
	for range 100 {
		c.Get("absent")
	}
	before := c.Stats()

	rows := survey([]Source{CacheWithKeys(c)})
	assert.Equal(t, `"large"`, rows[0].Lists[0].Entries[0].Key())
	assert.Equal(t, `"42"`, rows[0].Lists[1].Entries[0].Key())
	text := page(t, CacheWithKeys(c))
	for _, want := range []string{">pages<", "75.0% of 4.0 MiB", `class="strong" width="100%" height="75.0%"`, "twice", "<td>1.0 MiB"} {
		assert.Contains(t, text, want)
	}
	assert.Equal(t, before.HitRatio(), c.Stats().HitRatio())
}

func TestKeysShowOnlyWhenAskedForAndValuesNever(t *testing.T) {
	c := open(t)
	require.NoError(t, c.Set("secret key", []byte("secret value"), ember.Tags("secret tag")))
	assert.NotContains(t, page(t, Cache(c)), "secret")
	assert.Equal(t, 2, strings.Count(page(t, CacheWithKeys(c)), "secret"), "the key is in both lists")
}

func TestNamesAndKeysStayText(t *testing.T) {
	const markup = `"><script>alert(1)</script>`
	c := open(t, ember.WithName(markup))
	require.NoError(t, c.Set(markup+"\u202e\xff"+strings.Repeat("x", 1<<20), nil))
	text := page(t, CacheWithKeys(c))
	assert.NotContains(t, text, "<script")
	assert.Contains(t, text, `&lt;/script&gt;\u202e\xffxxx`)
	assert.Less(t, len(text), 10_000)
}

func TestEmptyAndClosedCachesHaveAPage(t *testing.T) {
	closed := open(t, ember.WithForecast())
	closed.Close()
	assert.Contains(t, page(t, Cache(open(t)), Cache(closed)), "cache 2")
	page(t)
}

func TestALargeCacheIsSampled(t *testing.T) {
	endless := Source{
		stats: func() ember.Stats { return ember.Stats{Entries: 1 << 30} },
		scan:  func(_ uint64, count int) ([]sample, uint64) { return make([]sample, count), 1 },
	}
	assert.Contains(t, page(t, endless), "from 100000 of the entries")
}

func TestOnlyReadsAreAllowed(t *testing.T) {
	assert.Equal(t, http.StatusMethodNotAllowed, request(http.MethodPost).Code)
}
