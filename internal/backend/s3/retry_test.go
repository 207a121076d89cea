package s3_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/backendtest"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/prune"
	"github.com/imagevault/imagevault/internal/waiting"
)

const content = "0123456789abcdefghijklmnopqrstuvwxyz"

func refusingConnections(*http.Request, func() *http.Response) (*http.Response, error) {
	return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
}

func read(body io.ReadCloser, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	return string(data), err
}

func TestEveryRequestOutlastsAnOutage(t *testing.T) {
	for name, outage := range map[string]spoiler{
		"slow down":         refusing(http.StatusServiceUnavailable, "SlowDown"),
		"too many":          answering(http.StatusTooManyRequests, ""),
		"bad gateway":       answering(http.StatusBadGateway, "<html>down</html>"),
		"restart":           refusingConnections,
		"error after a 200": refusing(http.StatusOK, "InternalError"),
		"cut error": func(*http.Request, func() *http.Response) (*http.Response, error) {
			answer := reply(http.StatusInternalServerError, "<Error><Code>InternalError</Code></Error>")
			cut(answer, io.ErrUnexpectedEOF)
			return answer, nil
		},
	} {
		withSpoiled(t, name, func(t *testing.T, b *spoiled) {
			require.NoError(t, b.Put(t.Context(), "a/1", nil))
			var told waits
			ctx := waiting.WithObserver(t.Context(), told.observe)
			down := func() { b.spoil(lasting(50*time.Second, outage)) }
			down()
			upload, err := b.Begin(ctx, "a/2", backend.MinPartSize)
			require.NoError(t, err)
			down()
			require.NoError(t, upload.WritePart(ctx, 0, []byte(content)))
			down()
			require.NoError(t, upload.Complete(ctx))
			down()
			require.NoError(t, b.Put(ctx, "a/3", []byte(content)))
			down()
			require.NoError(t, b.Delete(ctx, "a/1"))
			down()
			assert.Equal(t, []string{"a/2", "a/3"}, backendtest.List(t, b, "a/"))
			assert.Contains(t, told.String(), "to recover from an error")
			if name != "error after a 200" { // S3 does not answer so for an object
				down()
				assert.Equal(t, content, string(backendtest.Get(t, b, "a/2")))
				down()
				size, err := b.Size(ctx, "a/3")
				require.NoError(t, err)
				assert.EqualValues(t, len(content), size)
			}
		})
	}
}

func TestPatienceEnds(t *testing.T) {
	slowDown := refusing(http.StatusServiceUnavailable, "SlowDown")
	closing := func(*http.Request, func() *http.Response) (*http.Response, error) { return nil, io.EOF }
	for name, c := range map[string]struct {
		outage   spoiler
		patience backend.Patience
		reached  bool
		seconds  float64
		says     string
	}{
		"wrong address":      {refusingConnections, backend.Patient, false, 2, "connection refused"},
		"empty port forward": {closing, backend.Patient, false, 8, "cannot reach"},
		"down under a Job":   {refusingConnections, backend.Supervised, true, 2, "connection refused"},
		"health check":       {slowDown, backend.Brief, true, 8, "SlowDown"},
		"throttled":          {slowDown, backend.Patient, true, 63, "SlowDown"},
		"hanging":            {hanging, backend.Patient, false, 50, "no answer in time"},
	} {
		withSpoiled(t, name, func(t *testing.T, b *spoiled) {
			if c.reached {
				require.NoError(t, b.Put(t.Context(), "a", nil))
			}
			b.spoil(c.outage)
			var told waits
			ctx, start := backend.WithPatience(waiting.WithObserver(t.Context(), told.observe), c.patience), time.Now()
			_, err := b.Get(ctx, "a")
			assert.ErrorContains(t, err, c.says)
			assert.InDelta(t, c.seconds, time.Since(start).Seconds(), 4)
			assert.Equal(t, name == "hanging", strings.Contains(told.String(), "to answer"))

			start = time.Now()
			_, err = b.Get(ctx, "b")
			assert.Error(t, err)
			assert.Less(t, time.Since(start), 15*time.Second, "the next request does not wait as long again")
		})
	}
}

func TestRegionIsTakenFromARefusal(t *testing.T) {
	withSpoiled(t, "no right to look it up", func(t *testing.T, b *spoiled) {
		b.config.Region = ""
		b.spoil(func(r *http.Request, forward func() *http.Response) (*http.Response, error) {
			if r.URL.Query().Has("location") {
				return reply(http.StatusForbidden, "<Error><Code>AccessDenied</Code></Error>"), nil
			} else if !strings.Contains(r.Header.Get("Authorization"), "/eu-west-1/") {
				return reply(http.StatusBadRequest, "<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region></Error>"), nil
			}
			return forward(), nil
		})
		assert.NoError(t, b.client().Put(t.Context(), "a", nil))
	})
}

func TestReadsResume(t *testing.T) {
	for name, spoil := range map[string]func(*http.Response){
		"cut": func(answer *http.Response) { cut(answer, io.ErrUnexpectedEOF) },
		"cut with no length": func(answer *http.Response) {
			answer.Header.Del("Content-Length")
			cut(answer, io.EOF)
		},
		"stalled": func(answer *http.Response) {
			stalled, writer := io.Pipe()
			context.AfterFunc(answer.Request.Context(), func() { writer.CloseWithError(context.Canceled) })
			answer.Body = io.NopCloser(io.MultiReader(io.LimitReader(answer.Body, 5), stalled))
		},
	} {
		withSpoiled(t, name, func(t *testing.T, b *spoiled) {
			require.NoError(t, b.Put(t.Context(), "a/1", []byte(content)))
			b.spoilOnce(http.MethodGet, "a/1", changing(spoil))
			assert.Equal(t, content, string(backendtest.Get(t, b, "a/1")))
			b.spoilOnce(http.MethodGet, "a/1", changing(spoil))
			part, err := read(b.GetRange(t.Context(), "a/1", 3, 20))
			require.NoError(t, err)
			assert.Equal(t, content[3:23], part)
			if name != "stalled" { // only the real transport ends a stalled listing
				b.spoilOnce(http.MethodGet, "list-type", changing(spoil))
				assert.Equal(t, []string{"a/1"}, backendtest.List(t, b, "a/"))
			}
		})
	}
}

func TestResumedReadNeverSplicesVersions(t *testing.T) {
	const key, next = "imagevault/store.json", `{"format":1,"id":"the second of two identities"}`
	for name, first := range map[string]string{"same size": strings.ReplaceAll(next, "the second", "THE FIRST "), "shrunk": next + strings.Repeat(" ", 100)} {
		for _, header := range []string{"", "ETag"} {
			withSpoiled(t, name+" without "+header, func(t *testing.T, b *spoiled) {
				replaceDuringRead := func() {
					require.NoError(t, b.Put(t.Context(), key, []byte(first)))
					b.spoilOnce(http.MethodGet, key, changing(func(answer *http.Response) {
						require.NoError(t, b.Put(t.Context(), key, []byte(next)))
						b.spoil(changing(func(answer *http.Response) { answer.Header.Del(header) }))
						answer.Header.Del(header)
						cut(answer, io.ErrUnexpectedEOF)
					}))
				}
				replaceDuringRead()
				_, err := read(b.Get(t.Context(), key))
				assert.ErrorContains(t, err, "cannot be resumed")
				replaceDuringRead()
				assert.Equal(t, "the second of two identities", b.open().ID())
			})
		}
	}
}

func TestLostCompletion(t *testing.T) {
	begin := func(t *testing.T, b *spoiled) backend.Upload {
		upload, err := b.Begin(t.Context(), "a", backend.MinPartSize)
		require.NoError(t, err)
		require.NoError(t, upload.WritePart(t.Context(), 0, []byte(content)))
		return upload
	}
	withSpoiled(t, "that took effect", func(t *testing.T, b *spoiled) {
		b.spoilOnce(http.MethodPost, "uploads", losing)
		upload := begin(t, b)
		b.spoilOnce(http.MethodPost, "uploadId", losing)
		require.NoError(t, upload.Complete(t.Context()))
		assert.Equal(t, content, string(backendtest.Get(t, b, "a")))
	})
	withSpoiled(t, "is not assumed from an older object", func(t *testing.T, b *spoiled) {
		require.NoError(t, b.Put(t.Context(), "a", []byte(strings.ToUpper(content))))
		upload := begin(t, b)
		upload.Abort(t.Context())
		b.spoil(changing(backdate))
		assert.ErrorContains(t, upload.Complete(t.Context()), "NoSuchUpload")
	})
}

func backdate(answer *http.Response) {
	answer.Header.Set("Last-Modified", time.Now().Add(-time.Hour).UTC().Format(http.TimeFormat))
}

// leaseLeft reports whether some lease has not been ended.
func leaseLeft(t *testing.T, b *spoiled) (left bool) {
	for lease, err := range b.Scan(t.Context(), "imagevault/leases/") {
		require.NoError(t, err)
		left = left || lease.Size > 0
	}
	return left
}

func TestLeaseOutlivesOnlyAnAttemptThatMayStillTakeEffect(t *testing.T) {
	garbage := "imagevault/origins/sha256-" + strings.Repeat("a", 64) + "/" + strings.Repeat("a", 40)
	for name, c := range map[string]struct {
		spoiler spoiler
		inDoubt bool
	}{
		"server error":           {refusing(http.StatusInternalServerError, "InternalError"), false},
		"throttled":              {refusing(http.StatusServiceUnavailable, "SlowDown"), false},
		"lost after its effect":  {losing, false},
		"lost before its effect": {answering(http.StatusGatewayTimeout, ""), true},
		"unanswered":             {hanging, true},
	} {
		withSpoiled(t, "delete "+name, func(t *testing.T, b *spoiled) {
			require.NoError(t, b.Put(t.Context(), garbage, nil))
			b.spoilOnce(http.MethodDelete, garbage, c.spoiler)
			_, err := prune.Run(t.Context(), b.open())
			require.NoError(t, err)
			assert.Empty(t, backendtest.List(t, b, "imagevault/origins/"))
			assert.Equal(t, c.inDoubt, leaseLeft(t, b))
		})
		withSpoiled(t, "put "+name, func(t *testing.T, b *spoiled) {
			b.spoilOnce(http.MethodPut, "/current/link", c.spoiler)
			require.NoError(t, b.open().Write(t.Context(), setTag(t.Context())))
			assert.Equal(t, c.inDoubt, leaseLeft(t, b))
		})
	}
}

func TestInterruptionEndsTheRetriesUnderALease(t *testing.T) {
	withSpoiled(t, "throttled", func(t *testing.T, b *spoiled) {
		s := b.open()
		b.spoil(func(r *http.Request, forward func() *http.Response) (*http.Response, error) {
			if r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, "/link") {
				return reply(http.StatusServiceUnavailable, ""), nil
			}
			return forward(), nil
		})
		ctx, interrupt := context.WithCancel(t.Context())
		time.AfterFunc(10*time.Second, interrupt)
		start := time.Now()
		require.ErrorIs(t, s.Write(ctx, setTag(ctx)), context.Canceled)
		assert.Less(t, time.Since(start), 20*time.Second)
		assert.False(t, leaseLeft(t, b))
	})
}

// oneWriteASecond throttles as Google Cloud Storage and R2 do, and counts the writes that it lets through.
type oneWriteASecond struct {
	mutex  sync.Mutex
	last   map[string]time.Time
	writes map[string]int
}

func limitWrites(b *spoiled) *oneWriteASecond {
	o := &oneWriteASecond{last: map[string]time.Time{}, writes: map[string]int{}}
	b.spoil(func(r *http.Request, forward func() *http.Response) (*http.Response, error) {
		if r.Method != http.MethodPut && r.Method != http.MethodDelete {
			return forward(), nil
		}
		_, key, _ := strings.Cut(r.URL.Path, b.config.Prefix)
		o.mutex.Lock()
		defer o.mutex.Unlock()
		if time.Since(o.last[key]) < time.Second {
			return reply(http.StatusTooManyRequests, "<Error><Code>SlowDown</Code></Error>"), nil
		}
		o.last[key] = time.Now()
		o.writes[key]++
		return forward(), nil
	})
	return o
}

func TestOneWriteASecondIsEnough(t *testing.T) {
	const processes = 10
	together := func(t *testing.T, work func() error) {
		var all sync.WaitGroup
		for range processes {
			all.Go(func() { assert.NoError(t, work()) })
		}
		all.Wait()
	}
	withSpoiled(t, "for the same content", func(t *testing.T, b *spoiled) {
		limit := limitWrites(b)
		together(t, func() error { return b.client().Put(t.Context(), "link", []byte(content)) })
		assert.Less(t, limit.writes["link"], processes/2)
	})
	withSpoiled(t, "but an old copy is written again", func(t *testing.T, b *spoiled) {
		require.NoError(t, b.Put(t.Context(), "lease", []byte(content)))
		puts := 0
		b.spoil(func(r *http.Request, forward func() *http.Response) (*http.Response, error) {
			if r.Method != http.MethodPut {
				return changing(backdate)(r, forward)
			} else if puts++; puts == 1 {
				return reply(http.StatusTooManyRequests, ""), nil
			}
			return forward(), nil
		})
		require.NoError(t, b.Put(t.Context(), "lease", []byte(content)))
		assert.Equal(t, 2, puts)
	})
	withSpoiled(t, "for exports behind a prune", func(t *testing.T, b *spoiled) {
		const pruneLease = "imagevault/leases/prune/OTHER"
		b.open()
		require.NoError(t, b.Put(t.Context(), pruneLease, []byte("held\n")))
		limit := limitWrites(b)
		var told waits
		ctx := waiting.WithObserver(t.Context(), told.observe)
		time.AfterFunc(15*time.Second, func() { assert.NoError(t, b.Put(ctx, pruneLease, nil)) })
		start := time.Now()
		together(t, func() error {
			return b.open().Write(ctx, func(w *store.Writer) error {
				if time.Since(start) < 15*time.Second {
					return errors.New("it did not wait for the prune")
				}
				return setTag(ctx)(w)
			})
		})
		assert.Zero(t, limit.writes["imagevault/probe"])
		assert.Contains(t, told.String(), "a prune of "+b.String()+" to end")
		assert.False(t, leaseLeft(t, b))
	})
}

func TestLeaseSurvivesAMinutesOutage(t *testing.T) {
	withSpoiled(t, "that begins just before a renewal", func(t *testing.T, b *spoiled) {
		assert.NoError(t, b.open().Write(t.Context(), func(w *store.Writer) error {
			time.Sleep(29 * time.Second)
			b.spoil(lasting(65*time.Second, answering(http.StatusServiceUnavailable, "")))
			time.Sleep(2 * time.Minute)
			return setTag(t.Context())(w)
		}))
	})
}

func TestUnauthorizedIsARefusalOfTheKeys(t *testing.T) {
	withSpoiled(t, "as on R2", func(t *testing.T, b *spoiled) {
		b.spoil(refusing(http.StatusUnauthorized, "Unauthorized"))
		_, err := b.Get(t.Context(), "a")
		assert.Equal(t, backend.InvalidAccessKey, fault.ReasonOf(err))
	})
}
