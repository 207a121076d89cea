package source_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/source"
)

func servePlain(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

func plainClient(options distribution.Options) *source.Client {
	options.PlainHTTP = func(string) bool { return true }
	return source.NewClient(options)
}

func tooMany(w http.ResponseWriter, retryAfter string) {
	w.Header().Set("Retry-After", retryAfter)
	w.WriteHeader(http.StatusTooManyRequests)
}

func TestShortRetryAfterIsSatOut(t *testing.T) {
	t.Parallel()
	var refusedAt atomic.Pointer[time.Time]
	server := servePlain(t, afterPing(func(w http.ResponseWriter, r *http.Request) {
		if refusedAt.CompareAndSwap(nil, new(time.Now())) {
			tooMany(w, "1")
			return
		}
		assert.GreaterOrEqual(t, time.Since(*refusedAt.Load()), time.Second)
		serveIndex(w, r)
	}))
	_, err := plainClient(distribution.Options{MaxWait: time.Minute}).Resolve(t.Context(), appAt(server), nil)
	require.NoError(t, err)
}

func TestLongRetryAfterHoldsBackThatRegistryAlone(t *testing.T) {
	for _, retryAfter := range []string{"1200", time.Now().Add(20 * time.Minute).UTC().Format(http.TimeFormat)} {
		var requests atomic.Int32
		limited := servePlain(t, afterPing(func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			tooMany(w, retryAfter)
		}))
		client := plainClient(distribution.Options{MaxWait: time.Minute})
		for range 3 {
			_, err := client.Resolve(t.Context(), appAt(limited), nil)
			assert.Equal(t, distribution.RateLimited, fault.ReasonOf(err))
			until, _ := distribution.PausedUntil(err)
			assert.WithinDuration(t, time.Now().Add(20*time.Minute), until, time.Minute)
		}
		assert.EqualValues(t, 1, requests.Load())
		_, err := client.Resolve(t.Context(), appAt(servePlain(t, serveIndex)), nil)
		assert.NoError(t, err)
	}
}

func TestExportsLeaveAFifthOfTheQuota(t *testing.T) {
	var remaining atomic.Int32
	remaining.Store(25)
	hub := servePlain(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/manifests/") {
			if r.Method == http.MethodGet {
				remaining.Add(-1)
			}
			w.Header().Set("RateLimit-Limit", "100;w=21600")
			w.Header().Set("RateLimit-Remaining", fmt.Sprint(remaining.Load(), ";w=21600"))
		}
		withTokens("")(w, r)
	})
	for _, wantExported := range []int32{5, 0} { // the second run knows nothing of the first
		var runs sync.WaitGroup
		var exported atomic.Int32
		client := plainClient(distribution.Options{})
		for range 20 {
			runs.Go(func() {
				if _, err := client.Resolve(t.Context(), appAt(hub), nil); err == nil {
					exported.Add(1)
				} else if until, paused := distribution.PausedUntil(err); assert.True(t, paused, err) {
					assert.WithinDuration(t, time.Now().Add(time.Hour), until, time.Minute)
				}
			})
		}
		runs.Wait()
		assert.Equal(t, wantExported, exported.Load())
		assert.EqualValues(t, 20, remaining.Load())
	}
}

func TestOneAccountsLimitHoldsBackNoOther(t *testing.T) {
	server := servePlain(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer for-"+badCredential.Username {
			tooMany(w, "1200")
		} else {
			withTokens(goodCredential.Username)(w, r)
		}
	})
	client := plainClient(distribution.Options{})
	_, err := client.Resolve(t.Context(), appAt(server), []distribution.Credential{badCredential})
	assert.Equal(t, distribution.RateLimited, fault.ReasonOf(err))
	_, err = client.Resolve(t.Context(), appAt(server), []distribution.Credential{goodCredential})
	assert.NoError(t, err)
}
