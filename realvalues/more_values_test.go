package realvalues

import (
	"archive/zip"
	"bytes"
	"container/list"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"io"
	"log"
	"math/big"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/mail"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/beevik/etree"
	"github.com/expr-lang/expr"
	"github.com/go-chi/chi/v5"
	"github.com/go-resty/resty/v2"
	"github.com/google/btree"
	"github.com/gorilla/sessions"
	"github.com/gorilla/websocket"
	"github.com/hashicorp/go-hclog"
	"github.com/jmoiron/sqlx"
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/robfig/cron/v3"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/shopspring/decimal"
	"github.com/sirupsen/logrus"
	"github.com/sony/gobreaker/v2"
	"go.etcd.io/bbolt"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/trace"
	"golang.org/x/oauth2"
)

// These kinds were written after the rules of measuring, as a check on them.
func TestMoreOfTheStandardLibrary(t *testing.T) {
	kinds{
		"log logger": func(*testing.T) kind {
			logger := log.New(io.Discard, "", log.LstdFlags)
			return recordsWith(logger, func(i int) { logger.SetPrefix(fmt.Sprint(i)) })
		},
		"cookie jar": func(*testing.T) kind {
			site := must(url.Parse("https://shop.example/"))
			return kind{value: func(i int) any {
				jar := must(cookiejar.New(nil))
				jar.SetCookies(site, []*http.Cookie{{Name: "session", Value: words(i, 10)}, {Name: "theme", Value: "dark"}})
				return jar
			}}
		},
		"tls configuration": func(*testing.T) kind {
			key, roots := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), x509.NewCertPool()
			fields := &x509.Certificate{SerialNumber: big.NewInt(1)}
			der := must(x509.CreateCertificate(nil, fields, fields, key.Public(), key))
			roots.AddCert(must(x509.ParseCertificate(der)))
			return kind{value: func(i int) any {
				own := tls.Certificate{Certificate: [][]byte{bytes.Clone(der)}, PrivateKey: key}
				return &tls.Config{ServerName: fmt.Sprint("tenant", i, ".example"), RootCAs: roots, Certificates: []tls.Certificate{own}}
			}}
		},
		"mail header": func(*testing.T) kind {
			return kind{value: func(i int) any {
				return must(mail.ReadMessage(strings.NewReader("From: ada@shop.example\r\nSubject: " + words(i, 8) + "\r\n\r\n" + words(i, 100))))
			}}
		},
		"zip reader": func(*testing.T) kind {
			var archive bytes.Buffer
			w := zip.NewWriter(&archive)
			for i := range 5 {
				must(io.WriteString(must(w.Create(fmt.Sprint("documents/file", i, ".txt"))), words(i, 100)))
			}
			check(w.Close())
			return kind{value: func(int) any {
				return must(zip.NewReader(bytes.NewReader(bytes.Clone(archive.Bytes())), int64(archive.Len())))
			}}
		},
		"image": func(*testing.T) kind {
			var file bytes.Buffer
			check(png.Encode(&file, image.NewNRGBA(image.Rect(0, 0, 40, 30))))
			return kind{value: func(int) any { return must(png.Decode(bytes.NewReader(file.Bytes()))) }}
		},
		"times from JSON": func(*testing.T) kind {
			return kind{value: func(int) any {
				var times []time.Time
				check(json.Unmarshal([]byte(`["2026-01-02T03:04:05+05:30", "2026-01-02T03:04:05+02:00", "2026-01-02T03:04:05Z"]`), &times))
				return times
			}}
		},
		"sync.Map and list": func(*testing.T) kind {
			return kind{value: func(i int) any {
				index := new(struct {
					byName sync.Map
					order  list.List
				})
				for j := range 12 {
					index.byName.Store(words(j, 3), index.order.PushBack(words(i, 5)))
				}
				return index
			}}
		},
	}.run(t)
}

func TestMoreLibraries(t *testing.T) {
	kinds{
		"logrus entry": func(*testing.T) kind {
			logger := logrus.New()
			logger.SetOutput(io.Discard)
			return kind{func(i int) any { return newRecord(i, logger.WithField("user", words(i, 2))) }, func(i int) { logger.WithField("n", i).Info("request") }}
		},
		"hclog logger": func(*testing.T) kind {
			logger := hclog.New(&hclog.LoggerOptions{Output: io.Discard})
			return kind{func(i int) any { return newRecord(i, logger.With("user", i)) }, func(int) { logger.Info("request") }}
		},
		"sqlx database": func(t *testing.T) kind {
			db := sqlx.NewDb(openDatabase(t), "postgres")
			return recordsWith(db, func(i int) { must(db.NamedExec("update t set n = :n", struct{ N int }{i})) })
		},
		"bbolt database": func(t *testing.T) kind {
			db := must(bbolt.Open(filepath.Join(t.TempDir(), "db"), 0o600, &bbolt.Options{NoSync: true}))
			t.Cleanup(func() { db.Close() })
			return recordsWith(db, func(i int) {
				check(db.Update(func(tx *bbolt.Tx) error {
					return must(tx.CreateBucketIfNotExists([]byte("b"))).Put([]byte("key"), []byte(words(i, 3)))
				}))
			})
		},
		"resty response": func(t *testing.T) kind {
			server := startHTTP(t)
			client := resty.NewWithClient(server.Client()).SetBaseURL(server.URL)
			get := func(i int) any { return must(client.R().Get(fmt.Sprint("/page/", i))) }
			return kind{get, func(i int) { get(i) }}
		},
		"websocket connection": func(t *testing.T) kind {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				conn := must(new(websocket.Upgrader).Upgrade(w, r, nil))
				defer conn.Close()
				for err := error(nil); err == nil; {
					_, _, err = conn.ReadMessage()
				}
			}))
			t.Cleanup(server.Close)
			conn, _, err := new(websocket.Dialer).Dial("ws://"+server.Listener.Addr().String(), nil)
			check(err)
			t.Cleanup(func() { conn.Close() })
			return recordsWith(conn, func(i int) { check(conn.WriteJSON(i)) })
		},
		"prometheus counters": func(*testing.T) kind {
			requests := prometheus.NewCounterVec(prometheus.CounterOpts{Name: "requests_total"}, []string{"route"})
			return recordsWith(requests, func(i int) { requests.WithLabelValues(fmt.Sprint(i % 100)).Inc() })
		},
		"opentelemetry span": func(*testing.T) kind {
			tracer := trace.NewTracerProvider().Tracer("shop")
			span := func(i int) any {
				_, s := tracer.Start(background, "request")
				s.SetAttributes(attribute.String("user", words(i, 5)), attribute.Int("n", i))
				s.End()
				return s
			}
			return kind{span, func(i int) { span(i) }}
		},
		"oauth2 token source": func(*testing.T) kind {
			config := &oauth2.Config{ClientID: words(0, 3), Scopes: strings.Fields(words(1, 9))}
			return kind{value: func(i int) any {
				return config.TokenSource(background, &oauth2.Token{AccessToken: words(i, 40), RefreshToken: words(i, 10), Expiry: time.Now().Add(time.Hour)})
			}}
		},
		"gorilla session": func(*testing.T) kind {
			store := sessions.NewCookieStore([]byte("a key for this test"))
			newSession := func(i int) *sessions.Session {
				session := must(store.New(httptest.NewRequest(http.MethodGet, "/", nil), "session"))
				session.Values["user"] = words(i, 10)
				return session
			}
			return kind{func(i int) any { return newSession(i) }, func(i int) { check(store.Save(nil, httptest.NewRecorder(), newSession(i))) }}
		},
		"circuit breaker": func(*testing.T) kind {
			return kind{value: func(i int) any {
				breaker := gobreaker.NewCircuitBreaker[int](gobreaker.Settings{Name: words(i, 3)})
				must(breaker.Execute(func() (int, error) { return i, nil }))
				return breaker
			}}
		},
		"cron schedule": func(*testing.T) kind {
			return kind{value: func(i int) any {
				return must(cron.ParseStandard(fmt.Sprint("CRON_TZ=Europe/Berlin ", i%60, " 4 * * *")))
			}}
		},
		"chi router": func(*testing.T) kind {
			return kind{value: func(i int) any {
				router := chi.NewRouter()
				router.Get(fmt.Sprint("/tenants/", i, "/users/{id}"), http.NotFound)
				router.Post(fmt.Sprint("/tenants/", i, "/orders"), http.NotFound)
				return router
			}}
		},
		"expr program": func(*testing.T) kind {
			environment := expr.Env(map[string]any{"age": 0, "country": ""})
			return kind{value: func(i int) any {
				return must(expr.Compile(fmt.Sprintf(`age > %d && country in ["de", "fr"]`, i), environment))
			}}
		},
		"json schema": func(*testing.T) kind {
			return kind{value: func(i int) any {
				source := fmt.Sprintf(`{"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}, "age": {"minimum": %d}}}`, i)
				compiler := jsonschema.NewCompiler()
				check(compiler.AddResource("urn:user", must(jsonschema.UnmarshalJSON(strings.NewReader(source)))))
				return must(compiler.Compile("urn:user"))
			}}
		},
		"dns message": func(*testing.T) kind {
			answer := new(dns.Msg).SetQuestion("shop.example.", dns.TypeA)
			answer.Answer = []dns.RR{must(dns.NewRR("shop.example. 60 A 192.0.2.1")), must(dns.NewRR("shop.example. 60 MX 10 mail.shop.example."))}
			wire := must(answer.Pack())
			return kind{value: func(int) any {
				message := new(dns.Msg)
				check(message.Unpack(wire))
				return message
			}}
		},
		"xml tree": func(*testing.T) kind {
			return kind{value: func(i int) any {
				document := etree.NewDocument()
				check(document.ReadFromString(htmlPage(i) + "</body></html>"))
				return document
			}}
		},
		"decimals": func(*testing.T) kind {
			return kind{value: func(i int) any {
				prices := make([]decimal.Decimal, 10)
				for j := range prices {
					prices[j] = decimal.New(int64(i+j), -2).Mul(decimal.RequireFromString("1.19"))
				}
				return prices
			}}
		},
		"roaring bitmap": func(*testing.T) kind {
			return kind{value: func(i int) any {
				bitmap := roaring.New()
				for j := range 300 {
					bitmap.AddInt(i + 1000*j)
				}
				return bitmap
			}}
		},
		"b-tree clones": func(*testing.T) kind {
			base := btree.NewOrderedG[int](16)
			for i := range 5000 {
				base.ReplaceOrInsert(2 * i)
			}
			return kind{value: func(i int) any {
				clone := base.Clone()
				clone.ReplaceOrInsert(i*97%5000*2 + 1)
				return clone
			}}
		},
	}.run(t)
}
