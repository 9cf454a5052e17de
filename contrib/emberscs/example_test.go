package emberscs_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/alexedwards/scs/v2"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/emberscs"
)

func Example() {
	cache, err := ember.New[string, []byte](ember.WithMaxMemory(64<<20), ember.WithMinMemory(64<<20))
	if err != nil {
		log.Fatal(err)
	}
	defer cache.Close()

	sessions := scs.New()
	sessions.Store = emberscs.New(cache)
	sessions.IdleTimeout = 30 * time.Minute

	handler := sessions.LoadAndSave(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		sessions.Put(r.Context(), "theme", "dark")
	}))
	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(cache.Len(), "session")
	// Output: 1 session
}

func Example_logOutEverywhere() {
	cache, err := ember.New[string, []byte](ember.WithMaxMemory(64<<20), ember.WithMinMemory(64<<20))
	if err != nil {
		log.Fatal(err)
	}
	defer cache.Close()
	sessions := scs.New()
	sessions.Store = emberscs.New(cache)
	sessions.HashTokenInStore = true

	login := sessions.LoadAndSave(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		sessions.Put(r.Context(), "user", r.FormValue("user"))
	}))
	for _, user := range []string{"ada", "ada", "bo"} {
		login.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/?user="+user, nil))
	}

	err = sessions.Iterate(context.Background(), func(ctx context.Context) error {
		if sessions.GetString(ctx, "user") != "ada" {
			return nil
		}
		return sessions.Destroy(ctx)
	})
	fmt.Println(cache.Len(), "session", err)
	// Output: 1 session <nil>
}
