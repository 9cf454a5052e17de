package realvalues

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"go/parser"
	"go/token"
	htmltemplate "html/template"
	"io"
	"log/slog"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"text/template"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/golang-jwt/jwt/v5"
	"github.com/redis/go-redis/v9"
	"github.com/rs/zerolog"
	"github.com/vektah/gqlparser/v2"
	"github.com/vektah/gqlparser/v2/ast"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/text"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.yaml.in/yaml/v3"
	"golang.org/x/net/html"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"gorm.io/gorm"
	gormtests "gorm.io/gorm/utils/tests"
)

func startHTTP(t *testing.T) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Etag", r.URL.Path)
		fmt.Fprint(w, words(len(r.URL.Path), 200))
	}))
	t.Cleanup(server.Close)
	return server
}

func htmlPage(i int) string {
	return "<html><body>" + strings.Repeat(fmt.Sprintf(`<p class="paragraph-number-%d">%s<a href="/articles/number/%d">read the article</a></p>`, i, words(i, 8), i), 10)
}

// The rules of measuring were developed against these kinds.
func TestStandardLibrary(t *testing.T) {
	kinds{
		"slog logger": func(*testing.T) kind {
			logger := slog.New(slog.NewJSONHandler(io.Discard, nil))
			return recordsWith(logger, func(i int) { logger.Info("request", "n", i) })
		},
		"slog record": func(*testing.T) kind {
			return kind{value: func(i int) any {
				r := slog.NewRecord(time.Now(), slog.LevelInfo, words(i, 5), 0)
				r.Add("user", words(i, 10), slog.Group("request", "path", words(i, 20), slog.Group("headers")), "at", time.Now())
				return r
			}}
		},
		"sql database": func(t *testing.T) kind {
			db := openDatabase(t)
			return recordsWith(db, func(i int) { must(db.Exec("update", i)) })
		},
		"http response": func(t *testing.T) kind {
			server := startHTTP(t)
			get := func(i int) any {
				response := must(server.Client().Get(fmt.Sprint(server.URL, "/page/", i)))
				defer response.Body.Close()
				response.Body = io.NopCloser(bytes.NewReader(must(io.ReadAll(response.Body))))
				return response
			}
			return kind{get, func(i int) { get(i) }}
		},
		"context": func(t *testing.T) kind {
			return recordsWith(t.Context(), func(int) {
				_, cancel := context.WithCancel(t.Context())
				cancel()
			})
		},
		"html template": func(*testing.T) kind {
			return kind{value: func(i int) any {
				page := must(htmltemplate.New("page").Parse(`{{range .}}<a href="/{{.}}">{{.}}</a>{{end}}` + words(i, 50)))
				check(page.Execute(io.Discard, []int{i}))
				return page
			}}
		},
		"text template": func(*testing.T) kind {
			functions := template.FuncMap{"upper": strings.ToUpper}
			return kind{value: func(i int) any {
				return must(template.New("mail").Funcs(functions).Parse(`Dear {{.Name | upper}}, {{if .Late}}` + words(i, 50) + `{{end}}`))
			}}
		},
		"regexp": func(*testing.T) kind {
			return kind{value: func(i int) any { return regexp.MustCompile(fmt.Sprintf(`^/users/(\d+)/posts%d/([a-z]+|all)$`, i)) }}
		},
		"x509 certificate": func(*testing.T) kind {
			key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
			fields := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "shop.example"}, DNSNames: []string{"a.shop.example", "b.shop.example"}}
			der := must(x509.CreateCertificate(nil, fields, fields, key.Public(), key))
			return kind{value: func(int) any { return must(x509.ParseCertificate(bytes.Clone(der))) }}
		},
		"url": func(*testing.T) kind {
			return kind{value: func(i int) any {
				return must(url.Parse(fmt.Sprintf("https://shop.example/catalogue/items/%d?colour=red&size=large&page=%d", i, i)))
			}}
		},
		"go syntax tree": func(*testing.T) kind {
			return kind{value: func(i int) any {
				source := fmt.Sprintf("package p\nfunc sum%d(items []int) (total int) { for _, item := range items { total += item }; return }", i)
				return must(parser.ParseFile(token.NewFileSet(), "", source, 0))
			}}
		},
	}.run(t)
}

func TestLibraries(t *testing.T) {
	newZap := func() *zap.Logger {
		return zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(zap.NewProductionEncoderConfig()), zapcore.Lock(zapcore.AddSync(io.Discard)), zap.InfoLevel))
	}
	kinds{
		"zap logger": func(*testing.T) kind {
			logger := newZap()
			return recordsWith(logger, func(i int) { logger.Info("request", zap.Int("n", i)) })
		},
		"zap logger with fields": func(*testing.T) kind {
			logger := newZap()
			return kind{func(i int) any { return newRecord(i, logger.With(zap.Int("user", i))) }, func(int) { logger.Info("request") }}
		},
		"zerolog logger": func(*testing.T) kind {
			logger := zerolog.New(zerolog.SyncWriter(io.Discard)).With().Timestamp().Logger()
			return recordsWith(logger, func(i int) { logger.Info().Int("n", i).Send() })
		},
		"redis client": func(t *testing.T) kind {
			client := redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
			t.Cleanup(func() { client.Close() })
			return recordsWith(client, func(i int) { check(client.Set(background, "key", i, 0).Err()) })
		},
		"grpc client": func(t *testing.T) kind {
			listener, server := must(net.Listen("tcp", "127.0.0.1:0")), grpc.NewServer()
			grpc_health_v1.RegisterHealthServer(server, health.NewServer())
			go func() { _ = server.Serve(listener) }()
			t.Cleanup(server.Stop)
			conn := must(grpc.NewClient("passthrough:///"+listener.Addr().String(), grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials())))
			t.Cleanup(func() { conn.Close() })
			client := grpc_health_v1.NewHealthClient(conn)
			return recordsWith(client, func(int) { must(client.Check(background, &grpc_health_v1.HealthCheckRequest{})) })
		},
		"protobuf message": func(*testing.T) kind {
			wire := must(proto.Marshal(must(structpb.NewStruct(map[string]any{"description": words(1, 20), "list of the tags": []any{words(2, 4), 3.5, true}}))))
			return kind{value: func(int) any {
				message := new(structpb.Struct)
				check(proto.Unmarshal(wire, message))
				return message
			}}
		},
		"graphql query": func(*testing.T) kind {
			var source strings.Builder
			for i := range 300 {
				fmt.Fprintf(&source, "type T%d { id: ID! name: String next: T%d }\n extend type Query { t%d(id: ID): T%d }\n", i, (i+1)%300, i, i)
			}
			schema := gqlparser.MustLoadSchema(&ast.Source{Input: "type Query { version: Int }\n" + source.String()})
			return kind{value: func(i int) any {
				return gqlparser.MustLoadQueryWithRules(schema, fmt.Sprintf("{ t%d(id: %d) { id name next { id name } } }", i%300, i), nil)
			}}
		},
		"gorm handle": func(t *testing.T) kind {
			type customer struct {
				gorm.Model
				Name string
			}
			db := must(gorm.Open(gormtests.DummyDialector{}, &gorm.Config{ConnPool: openDatabase(t), DryRun: true}))
			return recordsWith(db, func(i int) { check(db.Where("id = ?", i).Find(&customer{}).Error) })
		},
		"markdown tree": func(*testing.T) kind {
			markdown := goldmark.New().Parser()
			return kind{value: func(i int) any {
				source := []byte(strings.Repeat("# Title\n\n*"+words(i, 9)+"* and [a link](/there)\n\n- one\n- two\n\n", 3))
				return []any{source, markdown.Parse(text.NewReader(source))}
			}}
		},
		"yaml tree": func(*testing.T) kind {
			return kind{value: func(i int) any {
				node := new(yaml.Node)
				check(yaml.Unmarshal(fmt.Appendf(nil, "name: service%d\nports: [80, 443]\nenv:\n  GREETING: %s\n", i, words(i, 9)), node))
				return node
			}}
		},
		"html tree": func(*testing.T) kind {
			return kind{value: func(i int) any { return must(html.Parse(strings.NewReader(htmlPage(i)))) }}
		},
		"rate limiter": func(*testing.T) kind {
			total := rate.NewLimiter(1000, 10)
			return kind{func(i int) any { return newRecord(i, [2]*rate.Limiter{total, rate.NewLimiter(10, 1)}) }, func(int) { total.Allow() }}
		},
		"jwt token": func(*testing.T) kind {
			key := []byte("a key for this test")
			return kind{value: func(i int) any {
				signed := must(jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"sub": words(i, 3), "scope": words(i, 10)}).SignedString(key))
				return must(jwt.Parse(signed, func(*jwt.Token) (any, error) { return key, nil }))
			}}
		},
	}.run(t)
}
