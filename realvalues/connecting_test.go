package realvalues

import (
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/ember/ember"
)

// While it connects, gRPC writes fields of its client without the client's lock.
func TestAClientThatIsConnectingIsNotRead(t *testing.T) {
	listener, server := must(net.Listen("tcp", "127.0.0.1:0")), grpc.NewServer()
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	for range 200 {
		cache := must(ember.New[int, any](ember.WithMaxMemory(budget)))
		conn := must(grpc.NewClient("passthrough:///"+listener.Addr().String(), grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials())))
		go conn.Connect()
		for i := range 5 {
			check(cache.Set(i, newRecord(i, grpc_health_v1.NewHealthClient(conn))))
		}
		if used := cache.Stats().UsedBytes; used > 5*2000 {
			t.Errorf("five records take %d bytes", used)
		}
		check(conn.Close())
		check(cache.Close())
	}
}
