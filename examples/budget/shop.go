package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/emberdebug"
)

type session struct{ Began time.Time }

type product struct {
	Name        string
	Description string
	Images      []string
}

// A shop has three caches of different types on one budget.
type shop struct {
	budget   *ember.Budget
	sessions *ember.Cache[string, session]
	products *ember.Cache[uint64, *product]
	searches *ember.Cache[string, []uint64]
}

func openShop(budget *ember.Budget) (*shop, error) {
	shared := ember.WithBudget(budget)
	// Losing a session does more harm than a miss, so the sessions have a floor.
	sessions, sessionsErr := ember.New[string, session](shared, ember.WithName("sessions"), ember.WithMinMemory(1<<20), ember.WithTTL(time.Hour))
	products, productsErr := ember.New[uint64, *product](shared, ember.WithName("products"))
	searches, searchesErr := ember.New[string, []uint64](shared, ember.WithName("searches"), ember.WithTTL(10*time.Minute))
	return &shop{budget, sessions, products, searches}, errors.Join(sessionsErr, productsErr, searchesErr)
}

func (s *shop) close() {
	s.sessions.Close()
	s.products.Close()
	s.searches.Close()
}

func (s *shop) loads() uint64 { return s.products.Stats().Loads + s.searches.Stats().Loads }

func (s *shop) visit(token string) error {
	if _, ok := s.sessions.Get(token); ok {
		return nil
	}
	return s.sessions.Set(token, session{Began: time.Now()})
}

// fetchProduct stands for a database. Descriptions are from 200 bytes to 4 KB.
func fetchProduct(_ context.Context, id uint64) (*product, error) {
	name := strconv.FormatUint(id, 10)
	return &product{
		Name:        "Product " + name,
		Description: strings.Repeat("A fine thing to own.", 10+int(id*2654435761%190)),
		Images:      []string{"/images/" + name + "/front", "/images/" + name + "/back"},
	}, nil
}

// search stands for a search engine, and returns the IDs of products.
func search(_ context.Context, query string) ([]uint64, error) {
	ids := make([]uint64, 200)
	for i := range ids {
		ids[i] = uint64(i*len(query)) % catalogue
	}
	return ids, nil
}

func (s *shop) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /product", func(w http.ResponseWriter, r *http.Request) {
		id, err := strconv.ParseUint(r.FormValue("id"), 10, 64)
		if err != nil {
			http.Error(w, "id must be a number", http.StatusBadRequest)
			return
		}
		p, err := s.products.GetOrLoad(r.Context(), id, fetchProduct)
		reply(w, p, err)
	})
	mux.HandleFunc("GET /search", func(w http.ResponseWriter, r *http.Request) {
		ids, err := s.searches.GetOrLoad(r.Context(), r.FormValue("q"), search)
		reply(w, ids, err)
	})
	// A real service puts this page on a port of its own. The keys of sessions are secrets, and stay hidden.
	mux.Handle("GET /debug/ember", emberdebug.Handler(
		emberdebug.Cache(s.sessions), emberdebug.CacheWithKeys(s.products), emberdebug.CacheWithKeys(s.searches)))
	return mux
}

func reply(w http.ResponseWriter, value any, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	if err := json.NewEncoder(w).Encode(value); err != nil {
		log.Print(err)
	}
}
