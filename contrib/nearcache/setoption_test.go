//go:build unix

package nearcache_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/nearcache"
	"github.com/ember/ember/contrib/nearcache/internal/redistest"
)

// An option is the same thing in ember and in the near cache.
type option struct {
	local ember.SetOption
	near  nearcache.SetOption
}

// said reduces a call's results to what both caches must agree on.
func said[T any](result T, err error) string {
	if err != nil {
		return fmt.Sprint("failed; invalid TTL: ", errors.Is(err, ember.ErrInvalidTTL))
	}
	return fmt.Sprint(result)
}

func TestOptionsMeanWhatTheyDoInEmber(t *testing.T) {
	t.Parallel()
	ctx, admin := t.Context(), redistest.Start(t).Client(t)
	near := open(t, admin, nearcache.Config[string, int]{TTL: time.Hour})
	local := must(ember.New[string, int](ember.WithTTL(time.Hour)))
	defer local.Close()

	ttl := func(d time.Duration) option { return option{ember.TTL(d), nearcache.TTL(d)} }
	at := func(t time.Time) option { return option{ember.ExpireAt(t), nearcache.ExpireAt(t)} }
	tags := func(tags ...string) option { return option{ember.Tags(tags...), nearcache.Tags(tags...)} }
	keepTTL, noTTL := option{ember.KeepTTL(), nearcache.KeepTTL()}, option{ember.NoTTL(), nearcache.NoTTL()}
	future, past := time.Now().Add(4*time.Hour), time.Now().Add(-time.Hour)
	optionSets := [][]option{
		nil, {{}}, {ttl(2 * time.Hour)}, {ttl(0)}, {ttl(-1)}, {noTTL}, {keepTTL}, {at(future)}, {at(past)}, {at(time.Time{})},
		{ttl(2 * time.Hour), ttl(3 * time.Hour)}, {ttl(time.Hour), noTTL}, {noTTL, ttl(time.Hour)}, {keepTTL, at(future)},
		{tags()}, {tags("a"), tags("b", "a")}, {keepTTL, tags("a")},
	}

	type call func([]ember.SetOption, []nearcache.SetOption) (want, got string)
	calls := map[string]call{
		"Set": func(l []ember.SetOption, n []nearcache.SetOption) (string, string) {
			return said("", local.Set("k", 7, l...)), said("", near.Set(ctx, "k", 7, n...))
		},
		"Add": func(l []ember.SetOption, n []nearcache.SetOption) (string, string) {
			return said(local.Add("k", 7, l...)), said(near.Add(ctx, "k", 7, n...))
		},
		"Replace": func(l []ember.SetOption, n []nearcache.SetOption) (string, string) {
			return said(local.Replace("k", 7, l...)), said(near.Replace(ctx, "k", 7, n...))
		},
		"Incr": func(l []ember.SetOption, n []nearcache.SetOption) (string, string) {
			return said(ember.Incr(local, "k", 7, l...)), said(nearcache.Incr(ctx, near, "k", 7, n...))
		},
	}
	for _, d := range []time.Duration{-1, 0, 2 * time.Hour} {
		calls[fmt.Sprint("Expire ", d)] = func([]ember.SetOption, []nearcache.SetOption) (string, string) {
			return said(local.Expire("k", d), nil), said(near.Expire(ctx, "k", d))
		}
	}
	for _, result := range []ember.Result[int]{
		{}, {TTL: 6 * time.Hour}, {TTL: -1}, {ExpireAt: future}, {ExpireAt: past}, {TTL: time.Hour, ExpireAt: future}, {Tags: []string{"b"}}, {NoStore: true},
	} {
		load := func(context.Context, string) (ember.Result[int], error) { return result, nil }
		calls[fmt.Sprintf("load %+v", result)] = func(l []ember.SetOption, n []nearcache.SetOption) (string, string) {
			return said(local.GetOrLoadResult(ctx, "k", load, l...)), said(near.GetOrLoadResult(ctx, "k", load, n...))
		}
	}

	name := must(near.ServerKey("k"))
	for callName, call := range calls {
		for i, set := range optionSets {
			for _, present := range []bool{false, true} {
				local.Delete("k")
				must(near.Delete(ctx, "k"))
				if present {
					require.NoError(t, local.Set("k", 1, ember.TTL(5*time.Hour), ember.Tags("old")))
					require.NoError(t, near.Set(ctx, "k", 1, nearcache.TTL(5*time.Hour), nearcache.Tags("old")))
				}
				var l []ember.SetOption
				var n []nearcache.SetOption
				for _, o := range set {
					l, n = append(l, o.local), append(n, o.near)
				}
				what := fmt.Sprintf("%s, option set %d, present %v", callName, i, present)
				want, got := call(l, n)
				assert.Equal(t, want, got, what)

				value, found := local.Get("k")
				assert.Equal(t, fmt.Sprintln(value, found, nil), fmt.Sprintln(near.Get(ctx, "k")), what)
				info, _ := local.Inspect("k")
				assert.InDelta(t, info.TTL.Hours(), admin.PTTL(ctx, name).Val().Hours(), 0.1, what)
				var storedTags []string
				for _, field := range admin.HKeys(ctx, name).Val() {
					if tag, ok := strings.CutPrefix(field, "#"); ok {
						storedTags = append(storedTags, tag)
					}
				}
				assert.ElementsMatch(t, info.Tags, storedTags, what)
			}
		}
	}
}
