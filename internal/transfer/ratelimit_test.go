package transfer_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/internal/waiting"
	"github.com/imagevault/imagevault/test/lab"
)

var sixPlatforms = []string{"linux/amd64", "linux/arm64", "linux/386", "linux/s390x", "linux/ppc64le", "linux/riscv64"}

func (v *vault) patientExporter() *transfer.Exporter {
	exporter := v.exporter("prod")
	exporter.Source = source.NewClient(distribution.Options{PlainHTTP: func(string) bool { return true }, MaxWait: time.Minute})
	return exporter
}

func TestRequestsAreSpacedAfterA429(t *testing.T) {
	t.Parallel()
	paths := []string{"/spaced:a", "/spaced:b", "/spaced:c", "/spaced:d"}
	for _, path := range paths {
		lab.Push(t, upstream(t).Host+path, lab.RandomIndex(t, sixPlatforms...))
	}
	limit := rate.NewLimiter(10, 2)
	var refusals atomic.Int32
	host := withQuirk(t, func(w http.ResponseWriter, r *http.Request) bool {
		return has(r, "GET ", "/manifests/") && !limit.Allow() && refusals.Add(1) > 0 && refuse(w, http.StatusTooManyRequests, "TOOMANYREQUESTS")
	})
	exporter := directoryVault(t).patientExporter()
	transfer.Each(t.Context(), paths, func(_ int, path string) {
		_, err := exporter.Export(t.Context(), parse(t, host+path), nil)
		assert.NoError(t, err)
	})
	assert.Positive(t, refusals.Load())
	assert.Less(t, refusals.Load(), int32(28), "fewer than one for each manifest")
}

func TestRestoreWaitsOutARateLimitAndSaysSo(t *testing.T) {
	t.Parallel()
	want, v := lab.PushImage(t, upstream(t).Host+"/throttled:v1"), directoryVault(t)
	ref := v.export(t, upstream(t).Host+"/throttled:v1").Reference
	var reasons journal
	ctx := waiting.WithObserver(t.Context(), func(reason string) func() { reasons.add(reason); return func() {} })
	// Bodies have to be sent again, and the limit lasts until the user has been told of it.
	host := withQuirk(t, func(w http.ResponseWriter, r *http.Request) bool {
		w.Header().Set("Retry-After", "1")
		return has(r, "PUT ") && len(reasons.matching("the rate limit of "+r.Host)) == 0 && refuse(w, http.StatusTooManyRequests, "")
	})
	restored, err := v.restorer(t, host).Restore(ctx, ref)
	require.NoError(t, err)
	assert.Equal(t, want, lab.Pull(t, restored.Name))
}

func TestSlowAnswerIsAwaitedAndReported(t *testing.T) {
	t.Parallel()
	lab.PushImage(t, upstream(t).Host+"/slow:v1")
	reported := make(chan string, 100)
	host := withQuirk(t, func(_ http.ResponseWriter, r *http.Request) bool {
		if has(r, "/manifests/v1") {
			select {
			case reason := <-reported:
				assert.Equal(t, r.Host+" to answer", reason)
			case <-r.Context().Done():
			}
		}
		return false
	})
	ctx := waiting.WithObserver(t.Context(), func(reason string) func() { reported <- reason; return func() {} })
	_, err := directoryVault(t).exporter("prod").Export(ctx, parse(t, host+"/slow:v1"), nil)
	assert.NoError(t, err)
}

// hub counts pulls as Docker Hub does: one for each platform's manifest, and none for an index.
type hub struct {
	*front
	mutex     sync.Mutex
	remaining int
}

func newHub(t *testing.T, remaining int) *hub {
	h := &hub{remaining: remaining}
	h.front = newFront(t, func(response *http.Response) error {
		if response.StatusCode == http.StatusOK && has(response.Request, "GET ", "/manifests/") {
			cost := 1
			if strings.Contains(response.Header.Get("Content-Type"), "index") {
				cost = 0
			}
			response.Header.Set("RateLimit-Limit", "100;w=21600")
			response.Header.Set("RateLimit-Remaining", fmt.Sprint(h.add(-cost), ";w=21600"))
		}
		return nil
	})
	return h
}

func (h *hub) add(pulls int) (remaining int) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.remaining += pulls
	return h.remaining
}

func TestQuotaIsTakenFromTheHeaders(t *testing.T) {
	h, exporter := newHub(t, 26), directoryVault(t).exporter("prod")
	for n := range 6 {
		path := fmt.Sprint("/counted:v", n)
		lab.Push(t, upstream(t).Host+path, lab.RandomIndex(t, "linux/amd64"))
		_, err := exporter.Export(t.Context(), parse(t, h.host+path), nil)
		require.NoError(t, err, "with %d pulls left", h.add(0))
	}
	assert.Equal(t, 20, h.add(0))
}

func TestManifestsAreKeptWhenTheQuotaEndsAnAttempt(t *testing.T) {
	want := lab.Push(t, upstream(t).Host+"/kept:v1", lab.RandomIndex(t, sixPlatforms...))
	h, v := newHub(t, 14), directoryVault(t)
	ref := parse(t, h.host+"/kept:v1")

	_, err := v.exporter("prod").Export(t.Context(), ref, nil)
	require.Equal(t, distribution.RateLimited, fault.ReasonOf(err))
	assert.Equal(t, 10, h.add(0), "a tenth is left to the nodes")
	assert.Empty(t, v.puts.matching("/repositories/"), "nothing points to a part of an image")

	h.add(40)
	assert.EqualValues(t, want, v.export(t, ref.String()).Digest)
	assert.Equal(t, 48, h.add(0), "only the other two platforms were pulled")
}
