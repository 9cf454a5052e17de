package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEveryRecipeRunsOnBothCaches(t *testing.T) {
	figure := figures(t, "recipes", "-recipe-sizes", "2K", "-recipe-window", "4ms", "-rounds", "1")
	for _, r := range allRecipes {
		assert.Positive(t, figure("recipe", r.name, "2K"))
		if r.evicts {
			assert.Less(t, figure("hits", r.name+", 2K", "ember"), 100.0)
		}
	}
}
