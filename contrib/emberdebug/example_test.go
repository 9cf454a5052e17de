package emberdebug_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/emberdebug"
)

func ExampleHandler() {
	pages, err := ember.New[string, []byte](ember.WithName("pages"), ember.WithMaxMemory(64<<20), ember.WithForecast())
	if err != nil {
		log.Fatal(err)
	}
	defer pages.Close()

	operators := http.NewServeMux()
	operators.Handle("/debug/ember", emberdebug.Handler(emberdebug.CacheWithKeys(pages)))

	response := httptest.NewRecorder()
	operators.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/debug/ember", nil))
	fmt.Println(response.Code, response.Header().Get("Content-Type"))
	// Output: 200 text/html; charset=utf-8
}
