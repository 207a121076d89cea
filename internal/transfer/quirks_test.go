package transfer_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/test/lab"
)

var ann = distribution.Credential{Username: "ann", Password: "secret"}

// quirk stands in front of the stock registry, and returns true if it has answered in its place.
type quirk func(w http.ResponseWriter, r *http.Request) bool

// withQuirk returns another host for the upstream registry.
func withQuirk(t *testing.T, answer quirk) string {
	registry := upstreamProxy(t)
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		if !answer(w, r) {
			registry.ServeHTTP(w, r)
		}
	})
}

func refuse(w http.ResponseWriter, status int, code string) bool {
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"errors":[{"code":%q}]}`, code)
	return true
}

// refusing refuses the requests whose method and URL have all of the parts.
func refusing(status int, code string, parts ...string) quirk {
	return func(w http.ResponseWriter, r *http.Request) bool { return has(r, parts...) && refuse(w, status, code) }
}

func has(r *http.Request, parts ...string) bool {
	for _, part := range parts {
		if !strings.Contains(r.Method+" "+r.URL.String(), part) {
			return false
		}
	}
	return true
}

func isAnn(r *http.Request) bool {
	user, password, _ := r.BasicAuth()
	return user == ann.Username && password == ann.Password
}

// tokenService grants the scopes that are asked for, on a host of its own, to those whom allowed accepts.
func tokenService(t *testing.T, allowed func(*http.Request) bool) (realm string) {
	return "http://" + serve(t, func(w http.ResponseWriter, r *http.Request) {
		if allowed(r) {
			fmt.Fprintf(w, `{"token":%q}`, strings.Join(r.URL.Query()["scope"], " "))
		} else {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
}

// challenging leaves /v2/ open, and asks other requests for a token with a scope that only its challenge names.
func challenging(realm string) quirk {
	return func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/v2/" || strings.HasPrefix(r.Header.Get("Authorization"), "Bearer own-scope") {
			return false
		}
		w.Header().Add("WWW-Authenticate", "Negotiate")
		w.Header().Add("WWW-Authenticate", `bearer realm="`+realm+`", scope=own-scope, Basic realm="other"`)
		return refuse(w, http.StatusUnauthorized, "UNAUTHORIZED")
	}
}

// refusingMissingTags answers a read of a signature's tag with a status, unless the tag was pushed through it.
func refusingMissingTags(status int, known string) quirk {
	var pushed sync.Map
	return func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodPut {
			pushed.Store(r.URL.Path, nil)
		}
		_, exists := pushed.Load(r.URL.Path)
		return has(r, "/manifests/sha256-") && !exists && !has(r, known) && refuse(w, status, "DENIED")
	}
}

func TestExportAndRestoreCopeWithQuirksOfRegistries(t *testing.T) {
	repository := upstream(t).Host + "/quirks"
	top := lab.PushIndex(t, repository+":v1")
	signature := pushArtifact(t, repository, cosignTag(top, "sig"), nil)
	elsewhere := withQuirk(t, func(w http.ResponseWriter, r *http.Request) bool {
		assert.False(t, isAnn(r), "the credentials are not for this host")
		return challenging(tokenService(t, func(r *http.Request) bool { return !isAnn(r) }))(w, r)
	})
	for name, answer := range map[string]quirk{
		"no /v2/": func(w http.ResponseWriter, r *http.Request) bool {
			return r.URL.Path == "/v2/" && refuse(w, http.StatusNotFound, "")
		},
		"/v2/ is broken": func(w http.ResponseWriter, r *http.Request) bool {
			return r.URL.Path == "/v2/" && refuse(w, http.StatusBadGateway, "")
		},
		"only repositories challenge, with a token service on a private address": challenging(tokenService(t, isAnn)),
		"private repositories are hidden, with no challenge": func(w http.ResponseWriter, r *http.Request) bool {
			return r.URL.Path != "/v2/" && !isAnn(r) && refuse(w, http.StatusNotFound, "NAME_UNKNOWN")
		},
		"missing tags are forbidden":    refusingMissingTags(http.StatusForbidden, "/v2/quirks/manifests/"+cosignTag(top, "sig")),
		"missing tags are unauthorized": refusingMissingTags(http.StatusUnauthorized, "/v2/quirks/manifests/"+cosignTag(top, "sig")),
		"HEAD is not allowed":           refusing(http.StatusMethodNotAllowed, "", "HEAD "),
		"blobs are on another private host, which has its own challenge": func(w http.ResponseWriter, r *http.Request) bool {
			if has(r, "/blobs/sha256:") {
				http.Redirect(w, r, "http://"+elsewhere+r.URL.Path, http.StatusTemporaryRedirect)
			}
			return has(r, "/blobs/sha256:")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			host, v := withQuirk(t, answer), directoryVault(t)
			exported, err := v.exporter("prod").Export(t.Context(), parse(t, host+"/quirks:v1"), []distribution.Credential{ann})
			require.NoError(t, err)
			require.NoError(t, exported.AttachmentError)

			restored, err := v.restorer(t, host).Restore(t.Context(), exported.Reference, distribution.Credential{Username: "stale", Password: "stale"}, ann)
			require.NoError(t, err)
			back := upstream(t).Host + "/" + parse(t, restored.Name).Path
			assert.Equal(t, top, lab.Pull(t, back+":v1"))
			assert.Equal(t, signature, pullArtifact(t, back+":"+cosignTag(top, "sig")))
		})
	}
}

func TestExpiredCredentialsDoNotPassForAnUnsignedImage(t *testing.T) {
	lab.PushImage(t, upstream(t).Host+"/expiring:v1")
	realm := tokenService(t, func(*http.Request) bool { return false })
	host := withQuirk(t, func(w http.ResponseWriter, r *http.Request) bool { return has(r, ".sig") && challenging(realm)(w, r) })
	exported := directoryVault(t).export(t, host+"/expiring:v1")
	assert.ErrorContains(t, exported.AttachmentError, "refuses access to a token")
}
