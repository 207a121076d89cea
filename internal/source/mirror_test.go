package source_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/source"
)

func TestMirrorComesFirstWithItsOwnCredentials(t *testing.T) {
	origin := appAt(servePlain(t, func(http.ResponseWriter, *http.Request) { t.Error("the origin was asked") }))
	mirror := servePlain(t, func(w http.ResponseWriter, r *http.Request) {
		user, _, _ := r.BasicAuth()
		assert.NotEqual(t, badCredential.Username, user, "those credentials are the origin's")
		if user != goodCredential.Username {
			w.Header().Set("WWW-Authenticate", `Basic realm="mirror"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		assert.Equal(t, "/v2/cache/app/manifests/v1", r.URL.Path)
		assert.Equal(t, origin.Host, r.URL.Query().Get("ns"))
		serveIndex(w, r)
	})
	client := plainClient(distribution.Options{})
	client.Mirrors = map[string][]source.Mirror{origin.Host: {
		{Host: appAt(servePlain(t, status(http.StatusNotFound))).Host},
		{Host: appAt(mirror).Host, Prefix: "cache", Credentials: []distribution.Credential{goodCredential}},
	}}
	_, err := client.Resolve(t.Context(), origin, []distribution.Credential{badCredential})
	require.NoError(t, err)
}

func TestOriginIsAskedWhenMirrorsFail(t *testing.T) {
	mirrors := []source.Mirror{{Host: appAt(servePlain(t, status(http.StatusNotFound))).Host}}
	up, refusing := appAt(servePlain(t, serveIndex)), appAt(servePlain(t, status(http.StatusForbidden)))
	client := plainClient(distribution.Options{})
	client.Mirrors = map[string][]source.Mirror{up.Host: mirrors, refusing.Host: mirrors}

	_, err := client.Resolve(t.Context(), up, nil)
	require.NoError(t, err)
	_, err = client.Resolve(t.Context(), refusing, nil)
	assert.ErrorContains(t, err, "the mirror "+mirrors[0].Host+" does not have")
	assert.ErrorContains(t, err, refusing.Host+" refuses access")
	assert.Equal(t, distribution.Unauthorized, fault.ReasonOf(err))
}

func TestNodeLocalHostIsNotContacted(t *testing.T) {
	for host, want := range map[string]bool{
		"localhost": true, "localhost:5000": true, "127.0.0.1:5000": true, "[::1]:5000": true, "reg.localhost": true, "ko.local": true,
		"localhost.example.com": false, "10.0.0.1": false, "registry.local": false,
	} {
		assert.Equal(t, want, source.IsNodeLocal(host), host)
	}
	server := servePlain(t, func(http.ResponseWriter, *http.Request) { t.Error("it was asked") })
	client := plainClient(distribution.Options{})
	client.NodeLocal = source.IsNodeLocal
	_, err := client.Resolve(t.Context(), appAt(server), nil)
	assert.Equal(t, distribution.NodeLocal, fault.ReasonOf(err))
}
