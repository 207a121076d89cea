package transfer_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/test/lab"
)

// The registry wants a token that is good for one download of the layer, and redirects to storage
// whose addresses work once and whose connections break.
func TestResumingRenewsTokensAndRedirects(t *testing.T) {
	layer, hex := randomLayer(t, 3*mib)
	pushWith(t, "/signed:v1", layer)
	registry := upstreamProxy(t)
	var signatures sync.Map
	storage := serve(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Empty(t, r.Header.Get("Authorization"))
		if _, valid := signatures.LoadAndDelete(r.URL.RawQuery); !valid {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		registry.ServeHTTP(cutAfter(mib, w), r)
	})
	var downloads atomic.Int64
	host := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch user, _, _ := r.BasicAuth(); {
		case r.URL.Path == "/token":
			fmt.Fprintf(w, `{"token":"%s %s %d"}`, user, r.FormValue("scope"), downloads.Load())
		case !validToken(r, strings.HasSuffix(r.URL.Path, hex), downloads.Load()):
			w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token",error="invalid_token"`)
			w.WriteHeader(http.StatusUnauthorized)
		case strings.HasSuffix(r.URL.Path, hex):
			signature := rand.Text()
			signatures.Store(signature, true)
			downloads.Add(1)
			http.Redirect(w, r, "http://"+storage+r.URL.Path+"?"+signature, http.StatusTemporaryRedirect)
		default:
			registry.ServeHTTP(w, r)
		}
	})

	_, err := directoryVault(t).exporter("prod").Export(t.Context(), parse(t, host+"/signed:v1"), []distribution.Credential{{Username: "ann", Password: "secret"}})
	require.NoError(t, err)
	assert.EqualValues(t, 3, downloads.Load())
}

func validToken(r *http.Request, mustBeNewest bool, newest int64) bool {
	serial, entitled := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ann repository:signed:pull ")
	return entitled && (!mustBeNewest || serial == fmt.Sprint(newest))
}

func TestInterruptedExportLosesOnlyUnfinishedBlobs(t *testing.T) {
	finished, finishedHex := randomLayer(t, mib)
	unfinished, unfinishedHex := randomLayer(t, threeParts)
	image, err := mutate.AppendLayers(lab.RandomImage(t, "linux/amd64"), finished, unfinished)
	require.NoError(t, err)
	lab.Push(t, upstream(t).Host+"/interrupted:v1", image)
	onEachBackend(t, func(t *testing.T, v *vault) {
		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		host, _ := interceptDownloads(t, unfinishedHex, func(n int64, w http.ResponseWriter, r *http.Request, registry http.Handler) {
			if n == 2 {
				assert.Eventually(t, func() bool {
					return slices.ContainsFunc(v.puts.matching(finishedHex, "/_layers/"), func(link string) bool {
						_, err := v.Size(ctx, link) // a write is noted when it begins
						return err == nil
					})
				}, time.Minute, time.Millisecond)
				interrupt()
			}
			registry.ServeHTTP(w, r)
		})
		ref := parse(t, host+"/interrupted:v1")
		_, err := v.exporter("prod").Export(ctx, ref, nil)
		require.ErrorIs(t, err, context.Canceled)

		second, third := v.exporter("prod"), v.exporter("prod")
		_, err = second.Export(t.Context(), ref, nil)
		require.NoError(t, err)
		assert.InDelta(t, threeParts, second.Traffic.Moved(), 10_000)
		assert.InDelta(t, mib, second.Traffic.Saved(), 10_000)

		_, err = third.Export(t.Context(), ref, nil)
		require.NoError(t, err)
		assert.Zero(t, third.Traffic.Moved())
		assert.Equal(t, second.Traffic.Moved()+second.Traffic.Saved(), third.Traffic.Saved())
	})
}
