package sizeof

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"reflect"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// A holder has a megabyte beside what may mark it as a service.
type holder[T any] struct {
	marker T
	data   []byte
}

func holding[T any](marker T) any { return &holder[T]{marker, make([]byte, 1<<20)} }

// cancelling returns a megabyte with a lock, a function that cancels, and a T.
func cancelling[T any]() any {
	return &struct {
		sync.Mutex
		stop context.CancelFunc
		part T
		data []byte
	}{stop: func() {}, data: make([]byte, 1<<20)}
}

type pointsTo struct{ target any }

func TestWhatMarksAService(t *testing.T) {
	conn, peer := net.Pipe()
	defer conn.Close()
	defer peer.Close()
	type pool struct {
		sync.Mutex
		idle []*holder[net.Conn]
	}
	for _, service := range []any{
		cancelling[*holder[chan struct{}]](), cancelling[*holder[context.CancelFunc]](), cancelling[io.Reader](),
		holding(make(chan int)), holding(make(chan struct{})), holding(conn), holding(os.Stderr), holding[io.Writer](os.Stderr),
		holding(struct{ inner chan<- string }{make(chan string)}), holding([]net.Conn{conn}), holding(map[string]chan int{}),
		&holder[pool]{pool{idle: []*holder[net.Conn]{}}, make([]byte, 1<<20)},
	} {
		assert.Equal(t, allocOf[pointsTo](), heapOf(t, &pointsTo{service}), "%T", service)
		assert.Greater(t, heapOf(t, service), int64(1<<20), "%T at the top", service)
	}
	for _, data := range []any{
		holding[chan int](nil), holding[net.Conn](nil), holding[io.Writer](new(bytes.Buffer)), holding(func() {}),
		holding(context.Background()), holding[context.CancelFunc](func() {}), holding(holding(make(chan int))),
		cancelling[*holder[int]](), cancelling[context.Context](), cancelling[error](), cancelling[any](),
	} {
		assert.InDelta(t, 1<<20, heapOf(t, &pointsTo{data}), 200, "%T", data)
	}
}

func TestAServiceIsNotRead(t *testing.T) {
	type hub struct {
		members map[int]string
		join    chan int
	}
	h := &hub{map[int]string{}, make(chan int, 16)}
	var owner sync.WaitGroup
	owner.Go(func() {
		for i := range h.join {
			h.members[i] = "member"
		}
	})
	m := meterOf[pointsTo]()
	for i := range 2000 {
		h.join <- i
		assert.Zero(t, measure(t, m, i, pointsTo{h}))
	}
	close(h.join)
	owner.Wait()
}

func TestResultsWithAReadyChannelTurnOutToBeData(t *testing.T) {
	workers, results, worker := meterOf[pointsTo](), meterOf[pointsTo](), holding(make(chan struct{}))
	var kept []any
	for i := range 2 * distinctSignalling {
		kept = append(kept, holding(make(chan struct{})))
		assert.Zero(t, measure(t, workers, i, pointsTo{worker}))
		if size := measure(t, results, i, pointsTo{kept[i]}); i > distinctSignalling {
			assert.InDelta(t, 1<<20, size.Bytes, 100)
		}
	}
}

func TestAChannelIsChargedOnlyIfItIsTheEntrysOwn(t *testing.T) {
	type job struct{ events chan int64 }
	own, common, bare, bus := meterOf[job](), meterOf[job](), meterOf[chan string](), make(chan int64, 1024)
	workers := meterOf[job]()
	var kept []any
	for i := range 2 * distinctSignalling {
		events, lines := make(chan int64, 1000), make(chan string, 1000)
		kept = append(kept, events, lines)
		assert.Zero(t, measure(t, common, i, job{bus}))
		assert.Zero(t, measure(t, workers, i, job{make(chan int64, maxOwnBuffer)}))
		if ofEvents, ofLines := measure(t, own, i, job{events}), measure(t, bare, i, lines); i > distinctSignalling {
			assert.InEpsilon(t, 1000*8, ofEvents.Bytes, 0.05)
			assert.InEpsilon(t, 1000*2*wordSize, ofLines.Bytes, 0.05)
		}
	}
	runtime.KeepAlive(kept)
}

func TestAnEntrysTimerIsCharged(t *testing.T) {
	m := meterOf[pointsTo]()
	var kept []*time.Ticker
	for i := range 2 * distinctSignalling {
		kept = append(kept, time.NewTicker(time.Hour))
		if size := measure(t, m, i, pointsTo{kept[i]}); i > distinctSignalling {
			assert.GreaterOrEqual(t, size.Bytes, int64(timerBytes+channelBytes))
		}
	}
	assert.Zero(t, m.Estimates())
	runtime.KeepAlive(kept)
}

func TestAReusedAddressIsNotTakenForAService(t *testing.T) {
	if !pinningTells {
		t.Skip("the tracker makes no weak pointers in this runtime")
	}
	var g sightings
	g.add(addressOf(new([64]byte)), origin{hash: 1})
	assert.Eventually(t, func() bool { runtime.GC(); return g.seen[0].object.Value() == nil }, time.Minute, time.Millisecond)
	later := addressOf(new([64]byte))
	g.seen[0].addr = later.number()
	g.add(later, origin{hash: 2})
	assert.Zero(t, g.verdict.Load())
	g.add(later, origin{hash: 3})
	assert.EqualValues(t, serving+1, g.verdict.Load())
}

func TestDeclaredSharedTypes(t *testing.T) {
	value := &struct {
		Buffer *bytes.Buffer
		Any    any
	}{bytes.NewBufferString(text(1000)), bytes.NewBufferString(text(1000))}
	for _, shared := range []reflect.Type{reflect.TypeFor[bytes.Buffer](), reflect.TypeFor[*bytes.Buffer](), reflect.TypeFor[io.Reader]()} {
		assert.Equal(t, Alloc(3*wordSize, true), measure[any](t, meterOf[any](shared), 0, value).Bytes, shared)
	}
	assert.Greater(t, heapOf[any](t, value), int64(2000), "other meters are not affected")
}

func TestAReflectValueInTheTopIsFollowed(t *testing.T) {
	pointer := reflect.ValueOf(holding(0))
	for _, v := range []reflect.Value{pointer, pointer.Elem(), reflect.ValueOf(pointer.Elem().Interface())} {
		assert.InDelta(t, 1<<20, heapOf(t, v), 200)
		assert.Less(t, heapOf(t, &pointsTo{&v}), int64(200))
	}
	for _, v := range []reflect.Value{{}, pointer.Elem().Field(1), reflect.ValueOf(t.Name)} {
		assert.Zero(t, heapOf(t, v))
	}
}
