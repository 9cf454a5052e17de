package main

import (
	"fmt"
	"log"
	"math"
	"path/filepath"
	"time"

	"gonum.org/v1/gonum/stat"

	"github.com/ember/ember"
)

// measureForecast compares each cell's forecast with real caches of those sizes.
func measureForecast(set *settings, r *report) error {
	cells, err := readCells(filepath.Join(set.traces, "cells.tsv"))
	if err != nil {
		return err
	}
	overall := r.table("mean", "Mean error of the forecast, in points of hit ratio", "Cells", 2)
	byCell := r.table("cells", "The forecast less the real hit ratio, in points", "Trace, capacity", 2)
	offBy := map[string][]float64{}
	var trace []request
	for i, c := range cells {
		if i == 0 || c.trace != cells[i-1].trace {
			log.Printf("forecast: %s", c.trace)
			if trace, err = readTrace(filepath.Join(set.traces, c.trace+".txt.gz"), false); err != nil {
				return err
			}
		}
		forecast := statsAfter(trace, c.capacity).Forecast
		for _, size := range []struct {
			name     string
			entries  int
			forecast float64
		}{{"half", c.capacity / 2, forecast.Half}, {"twice", 2 * c.capacity, forecast.Double}, {"four times", 4 * c.capacity, forecast.Quadruple}} {
			other := must(ember.New[int, int](ember.WithMaxEntries(size.entries), ember.WithSeed(1)))
			points := 100 * (size.forecast - float64(readThrough(other, trace))/float64(len(trace)))
			check(other.Close())
			byCell.set(fmt.Sprintf("%s, %d", c.trace, c.capacity), size.name, points)
			offBy[size.name] = append(offBy[size.name], math.Abs(points))
			overall.set(fmt.Sprintf("mean of %d", len(cells)), size.name, stat.Mean(offBy[size.name], nil))
		}
	}
	return nil
}

func statsAfter(trace []request, capacity int) ember.Stats {
	c := must(ember.New[int, int](ember.WithMaxEntries(capacity), ember.WithSeed(1), ember.WithForecast()))
	defer c.Close()
	readThrough(c, trace)
	return c.Stats()
}

// measureForecastCost times caches with and without a forecast, in turns, on one goroutine.
func measureForecastCost(set *settings, r *report) error {
	variants := []struct {
		name    string
		options []ember.Option
	}{{"neither", nil}, {"WithStats", []ember.Option{ember.WithStats()}}, {"WithForecast", []ember.Option{ember.WithForecast()}}}
	t := r.table("time", "Nanoseconds for a Get, with a Set if it misses", "Load, entries", 1)
	for _, size := range set.sizes {
		for _, l := range []struct {
			name string
			keys int
		}{{"read", size - size/8}, {"evict", size * universeFactor}} {
			var trace []request
			for _, rank := range zipfStream(l.keys).ranks {
				trace = append(trace, request{key: intKey(rank)})
			}
			var caches []*ember.Cache[int, int]
			for _, v := range variants {
				c := must(ember.New[int, int](append(v.options, ember.WithMaxEntries(size))...))
				readThrough(c, trace)
				caches = append(caches, c)
			}
			for range set.rounds {
				for i, c := range caches {
					start := time.Now()
					readThrough(c, trace)
					t.add(l.name+", "+countText(size), variants[i].name, float64(time.Since(start))/float64(len(trace)))
				}
			}
			for _, c := range caches {
				check(c.Close())
			}
		}
	}
	return nil
}
