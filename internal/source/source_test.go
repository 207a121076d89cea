package source_test

import (
	"crypto/x509"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/httpx"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/source"
)

const (
	emptyIndex = `{"schemaVersion":2,"manifests":[]}`
	secret     = "hunter2"
)

var (
	goodCredential = distribution.Credential{Username: "good", Password: secret}
	badCredential  = distribution.Credential{Username: "bad", Password: secret}
)

// resolve asks a TLS server that is not quite a registry for app:v1.
func resolve(t *testing.T, handler http.HandlerFunc, credentials ...distribution.Credential) (*source.Image, error) {
	t.Helper()
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	return source.NewClient(distribution.Options{Roots: roots, Timeouts: httpx.Timeouts{Answer: time.Second, Stall: time.Second}}).Resolve(t.Context(), appAt(server), credentials)
}

func appAt(server *httptest.Server) imageref.Ref {
	return imageref.Ref{Host: server.Listener.Addr().String(), Path: "app", Tag: "v1"}
}

func serveIndex(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Docker-Content-Digest", digest.FromString(emptyIndex).String())
	fmt.Fprint(w, emptyIndex)
}

// withTokens gives anyone a token, but shows the image only to the listed users.
func withTokens(users ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/token" {
			user, _, _ := r.BasicAuth()
			fmt.Fprintf(w, `{"access_token":"for-%s"}`, user)
			return
		}
		for _, user := range users {
			if r.Header.Get("Authorization") == "Bearer for-"+user {
				serveIndex(w, r)
				return
			}
		}
		scheme := "https"
		if r.TLS == nil {
			scheme = "http"
		}
		w.Header().Set("WWW-Authenticate", `Bearer realm="`+scheme+"://"+r.Host+`/token"`)
		http.Error(w, `{"errors":[{"code":"DENIED","message":"`+secret+`"}]}`, http.StatusUnauthorized)
	}
}

func TestCredentialsAreTriedInTurnAndPublicMeansAnonymous(t *testing.T) {
	for name, c := range map[string]struct {
		registry    http.HandlerFunc
		credentials []distribution.Credential
		public      bool
	}{
		"second credential works": {withTokens("good"), []distribution.Credential{badCredential, goodCredential}, false},
		"no credential needed":    {withTokens(""), nil, true},
		"credential not needed":   {withTokens("good", ""), []distribution.Credential{goodCredential}, true},
		"first credential is called malformed": {func(w http.ResponseWriter, r *http.Request) {
			if user, _, _ := r.BasicAuth(); user == badCredential.Username {
				w.WriteHeader(http.StatusBadRequest)
			} else {
				withTokens("good")(w, r)
			}
		}, []distribution.Credential{badCredential, goodCredential}, false},
		"stale credential on public": {withTokens(""), []distribution.Credential{badCredential}, true},
	} {
		image, err := resolve(t, c.registry, c.credentials...)
		require.NoError(t, err, name)
		assert.Equal(t, emptyIndex, string(image.Root.Body), name)
		assert.Equal(t, c.public, image.Public, name)
	}
}

func afterPing(handler http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v2/" {
			handler(w, r)
		}
	}
}

func status(code int) http.HandlerFunc {
	return afterPing(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, secret, code) })
}

func TestFailuresHaveAReasonAndNoSecret(t *testing.T) {
	plain := httptest.NewServer(http.HandlerFunc(serveIndex))
	t.Cleanup(plain.Close)
	for name, c := range map[string]struct {
		registry http.HandlerFunc
		reason   fault.Reason
	}{
		"refused":    {withTokens("good"), distribution.Unauthorized},
		"missing":    {status(http.StatusNotFound), distribution.NotFound},
		"limited":    {status(http.StatusTooManyRequests), distribution.RateLimited},
		"broken":     {status(http.StatusBadGateway), distribution.Unreachable},
		"odd status": {status(http.StatusTeapot), distribution.RegistryError},
		"signed redirect to plain HTTP": {afterPing(func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, plain.URL+"/?signature="+secret, http.StatusTemporaryRedirect)
		}), distribution.Unreachable},
		"wrong bytes": {afterPing(func(w http.ResponseWriter, r *http.Request) {
			serveIndex(w, r)
			fmt.Fprint(w, " ")
		}), manifest.DigestMismatch},
		"schema 1": {afterPing(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/vnd.docker.distribution.manifest.v1+prettyjws")
		}), manifest.Unsupported},
		"tokenless token": {func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/token" {
				fmt.Fprintf(w, `{"refresh_token":%q}`, secret)
			} else {
				withTokens()(w, r)
			}
		}, distribution.Unauthorized},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, err := resolve(t, c.registry, badCredential)
			require.Error(t, err)
			assert.Equal(t, c.reason, fault.ReasonOf(err), err.Error())
			assert.NotContains(t, err.Error(), secret)
		})
	}
}

func TestBrokenPlainRegistryIsNotToldToAllowPlainHTTP(t *testing.T) {
	broken := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer broken.Close()
	_, err := source.NewClient(distribution.Options{PlainHTTP: func(string) bool { return true }}).Resolve(t.Context(), appAt(broken), nil)
	assert.Equal(t, distribution.Unreachable, fault.ReasonOf(err))
	assert.NotContains(t, err.Error(), "TLS")
}

func TestTLSIsRequiredAndChecked(t *testing.T) {
	plain, private := httptest.NewServer(http.HandlerFunc(serveIndex)), httptest.NewTLSServer(http.HandlerFunc(serveIndex))
	defer plain.Close()
	defer private.Close()
	strict, lax := source.NewClient(distribution.Options{}), source.NewClient(distribution.Options{PlainHTTP: func(string) bool { return true }})

	_, err := strict.Resolve(t.Context(), appAt(plain), nil)
	assert.ErrorContains(t, err, "does not speak TLS")
	_, err = lax.Resolve(t.Context(), appAt(plain), nil)
	assert.NoError(t, err)
	for _, client := range []*source.Client{strict, lax} {
		_, err = client.Resolve(t.Context(), appAt(private), nil)
		assert.Equal(t, distribution.Untrusted, fault.ReasonOf(err))
	}
}

func TestRegistryThatNamesItselfWithoutTLSIsStillAskedWithIt(t *testing.T) {
	_, err := resolve(t, afterPing(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/moved" {
			serveIndex(w, r)
		} else {
			http.Redirect(w, r, "http://"+r.Host+"/moved", http.StatusTemporaryRedirect)
		}
	}))
	assert.NoError(t, err)
}

func TestBriefFailuresAreRetried(t *testing.T) {
	cut := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "100")
		fmt.Fprint(w, "{")
	}
	for _, path := range []string{"/v2/", "/token", "/v2/app/manifests/v1"} {
		for name, fail := range map[string]http.HandlerFunc{"cut": cut, "5xx": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(520) }} {
			var requests atomic.Int32
			_, err := resolve(t, func(w http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodGet && r.URL.Path == path && requests.Add(1) <= 2 {
					fail(w, r)
				} else {
					withTokens("good")(w, r)
				}
			}, goodCredential)
			assert.NoError(t, err, "%s for %s", name, path)
		}
	}
}

func TestImagesShareTheWaitForAnOutage(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	server := servePlain(t, afterPing(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	client := plainClient(distribution.Options{MaxWait: time.Second})
	attempts := func() int32 {
		_, err := client.Resolve(t.Context(), appAt(server), nil)
		assert.Equal(t, distribution.Unreachable, fault.ReasonOf(err))
		return requests.Swap(0)
	}
	first := attempts()
	assert.EqualValues(t, 3, attempts(), "after %d for the first image", first)
}
