package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/ember/ember"
)

const maxBodyBytes = 1 << 20

// A page is a cached response. Callers share it, and must not change it.
type page struct {
	etag string
	body []byte
}

// A pageCache caches the responses to GET requests that are the same for every user.
type pageCache struct {
	client *http.Client
	pages  *ember.Cache[string, *page]
}

// newPageCache returns a cache whose pages are fresh for that long. A real service would use seconds or minutes.
func newPageCache(client *http.Client, fresh time.Duration) (*pageCache, error) {
	pages, err := ember.New[string, *page](
		ember.WithMaxMemory(16<<20),
		ember.WithRefreshAfter(fresh),
		ember.WithMaxStale(fresh), // for this much longer a page is served at once, and revalidated in the background
		ember.WithTTL(time.Hour),  // until then it is the fallback when the origin fails
		ember.WithRetryDelay(fresh/2),
		ember.WithNegativeTTL(fresh),
		ember.WithMaxLoads(4),
		ember.WithLoadTimeout(5*time.Second),
		ember.WithLogger(slog.New(slog.DiscardHandler)), // each failed refresh would be a warning
	)
	return &pageCache{client, pages}, err
}

// get returns the page at url, and whether it is an old one that stands in for what the origin could not give.
func (c *pageCache) get(ctx context.Context, url string) (p *page, fallback bool, err error) {
	p, err = c.pages.GetOrLoad(ctx, url, c.fetch, ember.OnStale(func(error) { fallback = true }))
	return p, fallback, err
}

func (c *pageCache) fetch(ctx context.Context, url string) (*page, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	old, cached := c.pages.Peek(url)
	if cached && old.etag != "" {
		request.Header.Set("If-None-Match", old.etag)
	}
	response, err := c.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()

	switch status := response.StatusCode; {
	case status == http.StatusNotModified && cached:
		return old, nil
	case status == http.StatusNotFound:
		return nil, ember.ErrNotFound
	case status != http.StatusOK:
		return nil, fmt.Errorf("GET %s: %s", url, response.Status)
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxBodyBytes))
	if err != nil {
		return nil, fmt.Errorf("GET %s: %w", url, err)
	}
	return &page{response.Header.Get("ETag"), body}, nil
}
