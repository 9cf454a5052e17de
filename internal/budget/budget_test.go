package budget

import (
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

func limitedTo(entries, bytes int64) *Account {
	a := new(Account)
	a.SetLimit(Room{entries, bytes})
	return a
}

func TestReserveTakesOnlyWhatTheCreditLacks(t *testing.T) {
	a, credit := limitedTo(2, 100), Room{}
	assert.True(t, a.Reserve(Room{1, 60}, &credit, 0))
	assert.False(t, a.Reserve(Room{1, 90}, &credit, 11), "it must leave the spare bytes")
	assert.True(t, a.Reserve(Room{1, 90}, &credit, 10))
	assert.Equal(t, Room{1, 90}, credit)
	assert.EqualValues(t, 10, a.FreeBytes())
	a.Release(credit)
	assert.Zero(t, a.Bytes()+a.Entries())
}

func TestConcurrentReservationsNeverPassTheLimit(t *testing.T) {
	a := limitedTo(Unlimited, 1000)
	var writers sync.WaitGroup
	for range 4 {
		writers.Go(func() {
			for a.Reserve(Room{Bytes: 3}, new(Room), 0) {
				continue
			}
		})
	}
	writers.Wait()
	assert.EqualValues(t, 999, a.Bytes())
}

func TestPressingOverheadIsWantedUntilThereIsRoom(t *testing.T) {
	a, credit := limitedTo(Unlimited, 100), Room{}
	a.Reserve(Room{Bytes: 90}, &credit, 0)
	assert.False(t, a.ReserveOverhead(20, 100, false))
	assert.Zero(t, a.Wanted())
	assert.False(t, a.ReserveOverhead(20, 100, true))
	a.EndGathering()
	assert.EqualValues(t, 20, a.Wanted())
	a.Release(credit)
	assert.True(t, a.ReserveOverhead(20, 100, true))
	assert.Zero(t, a.Wanted())
}

func TestCeilingAboveALoweredLimitIsTheUsageThen(t *testing.T) {
	a := limitedTo(Unlimited, 100)
	a.Reserve(Room{Bytes: 80}, new(Room), 0)
	a.SetLimit(Room{Unlimited, 50})
	a.ReleaseBytes(10)
	assert.True(t, a.Exceeded())
	assert.EqualValues(t, 80, a.Ceiling())
	a.ReleaseBytes(20)
	assert.EqualValues(t, 50, a.Ceiling())
}

func TestAnOldCeilingCannotUndoAnAccountsFit(t *testing.T) {
	a := limitedTo(Unlimited, 100)
	a.Reserve(Room{Bytes: 80}, new(Room), 0)
	a.SetLimit(Room{Unlimited, 50})
	ceiling := a.Ceiling()
	a.ReleaseBytes(35)
	assert.False(t, a.ReserveOverhead(10, ceiling, false))
	assert.True(t, a.ReserveOverhead(5, ceiling, false))
}

func TestAFrozenAccountPaysForATableByEvicting(t *testing.T) {
	a := limitedTo(Unlimited, 100)
	a.Reserve(Room{Bytes: 90}, new(Room), 0)
	a.SetFrozen(true)
	assert.False(t, a.Reserve(Room{Bytes: 1}, new(Room), 0), "though it is below its limit")
	a.SetMaxBytes(30)
	a.ReleaseEvicted(Room{Bytes: 20})
	assert.False(t, a.ReserveOverhead(10, a.Ceiling(), true))
	a.ReleaseEvicted(Room{Bytes: 15})
	assert.EqualValues(t, 65, a.Bytes())
	assert.True(t, a.ReserveOverhead(10, a.Ceiling(), true))
	assert.EqualValues(t, 65, a.Bytes())

	assert.False(t, a.ReserveOverhead(10, a.Ceiling(), true))
	a.ReleaseEvicted(Room{Bytes: 5})
	a.SetFrozen(false)
	assert.EqualValues(t, 60, a.Bytes(), "a thaw gives back what was set aside")
}

func TestATableThatRacesWithAFreezeDoesNotRaiseTheUsage(t *testing.T) {
	for range 300 {
		var a Account
		a.SetLimit(Room{Unlimited, Unlimited - 1})
		var tables sync.WaitGroup
		tables.Go(func() {
			for a.ReserveOverhead(1, a.Ceiling(), false) {
				continue
			}
		})
		for a.Bytes() == 0 {
			runtime.Gosched()
		}
		a.SetFrozen(true)
		frozenAt := a.Bytes()
		tables.Wait()
		if !assert.LessOrEqual(t, a.Bytes(), frozenAt) {
			return
		}
	}
}
